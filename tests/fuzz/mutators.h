// Small changes to inputs. All but those of text keep the syntax valid, so that they reach the checks behind
// it.
#pragma once

#include <functional>
#include <random>
#include <string>
#include <vector>

namespace shardplan::fuzz {

using Random = std::mt19937_64;
using Inputs = std::vector<std::string>;
using Mutator = std::function<std::string(const std::string& input, Random& random)>;

// Each borrows pieces from the seeds.
Mutator text_mutator(const Inputs& seeds);
Mutator json_mutator(const Inputs& seeds);
Mutator spec_mutator(const Inputs& seeds);
// These three put a file's length or checksum right again.
Mutator npy_mutator(const Inputs& seeds);
Mutator safetensors_mutator(const Inputs& seeds);
Mutator plan_mutator(const Inputs& seeds);
Mutator onnx_mutator(const Inputs& seeds);
Mutator strategy_mutator(const Inputs& seeds);

inline bool one_in(int count, Random& random) { return random() % count == 0; }

template <class List>
auto& one_of(List& list, Random& random) {
  return list[random() % std::size(list)];
}

// A neighbour of `number`, a small number, or one at the edge of a type.
int64_t odd_integer(int64_t number, Random& random);
double odd_real(Random& random);
std::string mutate_text(std::string text, const Inputs& donors, Random& random);

}  // namespace shardplan::fuzz
