// What `run` and the Python package share: from a plan and some of its inputs to its outputs.
#pragma once

#include "executor/runner.h"
#include "shardplan/report/report.h"

namespace shardplan::cli {

// Inputs that are not given are seeded, and `announce` gets their names before the run starts.
std::pair<RunResult, RunRecord> run_plan(
    const Plan& plan, const NamedSupplies& inputs, uint64_t seed, World& world, const Job& job,
    const std::function<void(const std::vector<std::string>&)>& announce = nullptr);

// A source's next value goes by the source's name, so that it can be given back.
const std::string& output_name(const Graph& graph, size_t index);

}  // namespace shardplan::cli
