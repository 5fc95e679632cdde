// What `plan`, `run` and the Python package share: from their flags to a plan.
#pragma once

#include <atomic>

#include "cli/plan_arguments.h"
#include "executor/supply.h"
#include "shardplan/program/plan.h"

namespace shardplan::cli {

// 1 if the flag was not given.
int64_t parse_positive(std::string_view flag, const std::optional<std::string>& text);

// Of one --input.
std::pair<std::string, std::string> name_and_file(const std::string& input);
NamedSupplies open_inputs(const PlanArguments& arguments);

// From the bytes of `arguments.file`. Setting `stop` asks for the best plan so far.
Plan make_or_parse_plan(const PlanArguments& arguments, std::string_view bytes, const NamedSupplies& inputs,
                        const std::atomic<bool>& stop);

// The same from the file itself, with Ctrl-C to stop the search.
// `devices` stands in for --devices where nothing else says how many there are, or the spec says otherwise.
Plan make_or_read_plan(const PlanArguments& arguments, const NamedSupplies& inputs, bool will_run,
                       std::optional<int64_t> devices = std::nullopt);

// Throws Error if a file that the command writes is one that it reads.
void require_separate_files(const PlanArguments& arguments, const Graph& graph);

}  // namespace shardplan::cli
