// fuzz_reader --READER CORPUS [FLAG]...
// Writes the reader's seeds to the folder CORPUS, and runs libFuzzer with those flags. Given files in place
// of the folder, it reads just those. Without arguments, it lists the readers.
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "common/parallel.h"
#include "fuzz/readers.h"

namespace {

const shardplan::fuzz::Reader* chosen = nullptr;

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  for (const shardplan::fuzz::Reader& reader : shardplan::fuzz::readers()) {
    if (*count > 1 && (*arguments)[1] == "--" + std::string(reader.name)) chosen = &reader;
  }
  if (chosen == nullptr) {
    for (const shardplan::fuzz::Reader& reader : shardplan::fuzz::readers()) std::cout << reader.name << '\n';
    std::exit(*count > 1 ? 2 : 0);
  }
  shardplan::set_thread_count(1);
  const std::filesystem::path corpus = *count > 2 ? (*arguments)[2] : "";
  if (!std::filesystem::is_directory(corpus)) return 0;
  int number = 0;
  for (const std::string& seed : chosen->seeds())
    std::ofstream(corpus / ("seed" + std::to_string(number++)), std::ios::binary) << seed;
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  static const shardplan::fuzz::Mutator kMutate = chosen->mutator(chosen->seeds());
  shardplan::fuzz::Random random(seed);
  std::string changed(data, data + size);
  do {
    changed = kMutate(changed, random);
  } while (shardplan::fuzz::one_in(4, random));
  if (changed.size() > most) return size;
  changed.copy(reinterpret_cast<char*>(data), changed.size());
  return changed.size();
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  accepts(*chosen, std::string(data, data + size));
  return 0;
}
