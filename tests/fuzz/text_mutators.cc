#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "fuzz/mutators.h"

namespace shardplan::fuzz {
namespace {

// For a file of a fixed start, the length of its header, that header, and data.
Mutator framed(Mutator of_header, size_t start, size_t length_bytes) {
  return [=, of_header = std::move(of_header)](const std::string& file, Random& random) {
    const size_t header_at = start + length_bytes;
    if (file.size() < header_at || one_in(8, random)) return mutate_text(file, {file}, random);
    size_t length = 0;
    std::memcpy(&length, &file[start], length_bytes);
    length = std::min(length, file.size() - header_at);
    const std::string header = of_header(file.substr(header_at, length), random);
    std::string changed = file.substr(0, header_at) + header + file.substr(header_at + length);
    length = header.size();
    std::memcpy(&changed[start], &length, length_bytes);
    return changed;
  };
}

}  // namespace

int64_t odd_integer(int64_t number, Random& random) {
  constexpr std::array kPowers = {4, 5, 6, 8, 16, 20, 31, 32, 40, 53, 62, 63};
  const uint64_t nudge = random() % 3 - 1;
  if (one_in(3, random)) return static_cast<int64_t>(number + (nudge == 0 ? number : nudge));
  if (!one_in(3, random)) return static_cast<int64_t>(random() % 10) - 2;
  const uint64_t edge = (uint64_t{1} << one_of(kPowers, random)) + nudge;
  return static_cast<int64_t>(one_in(4, random) ? -edge : edge);
}

double odd_real(Random& random) {
  constexpr std::array<double, 14> kReals = {0,      0.5,  1,    2.5,   -1,       1e-9,      1e-320,
                                             1e-300, 1e19, 1e38, 1e308, INFINITY, -INFINITY, NAN};
  return one_of(kReals, random);
}

std::string mutate_text(std::string text, const Inputs& donors, Random& random) {
  constexpr const char* kDigits = "0123456789";
  const size_t at = random() % (text.size() + 1), length = 1 + random() % 8;
  const size_t number = text.find_first_of(kDigits, at);
  if (number != std::string::npos && one_in(2, random)) {
    const size_t digits = text.find_first_not_of(kDigits, number) - number;
    return text.replace(number, digits, std::to_string(odd_integer(text[number] - '0', random)));
  }
  if (one_in(4, random)) return text.erase(at, length);
  if (one_in(4, random)) return text.replace(at, 1, 1, static_cast<char>(random()));
  const std::string& donor = one_of(donors, random);
  const std::string piece = donor.substr(random() % (donor.size() + 1), length);
  return text.replace(at, one_in(2, random) ? 0 : length, piece);
}

Mutator text_mutator(const Inputs& seeds) {
  return [seeds](const std::string& text, Random& random) { return mutate_text(text, seeds, random); };
}

Mutator npy_mutator(const Inputs& seeds) { return framed(text_mutator(seeds), 8, 2); }

Mutator safetensors_mutator(const Inputs& seeds) {
  Inputs headers;
  headers.reserve(seeds.size());
  for (const std::string& seed : seeds) headers.push_back(seed.substr(8, seed.rfind('}') - 7));
  return framed(json_mutator(headers), 0, 8);
}

}  // namespace shardplan::fuzz
