// Each reader of users' files, as a fuzzer drives it.
#pragma once

#include <span>

#include "fuzz/mutators.h"

namespace shardplan::fuzz {

struct Reader {
  std::string_view name;
  // Reads the bytes, and then uses what it has read. Anything but success or Error is a fault.
  void (*read)(const std::string& bytes);
  Inputs (*seeds)();
  Mutator (*mutator)(const Inputs& seeds);
};

std::span<const Reader> readers();

// False if the reader refused them.
bool accepts(const Reader& reader, const std::string& bytes);

}  // namespace shardplan::fuzz
