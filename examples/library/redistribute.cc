#include <shardplan/layout/notation.h>
#include <shardplan/redistribute/redistribute.h>

#include <iostream>

int main() {
  const auto mesh = shardplan::Mesh::parse("dp=2,tp=4");
  const auto from = shardplan::parse_layout("[dp,-]+tp", {4096, 4096}, mesh);
  const auto to = shardplan::parse_layout("[dp,tp]", {4096, 4096}, mesh);
  for (const auto& step : shardplan::redistribute(from, to).steps)  // reduce-scatter to [dp,tp]: 6291456
    std::cout << name_of(step.kind) << " to " << to_string(step.to) << ": " << step.received << '\n';
}
