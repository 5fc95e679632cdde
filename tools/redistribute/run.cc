#include "run.h"

#include <chrono>
#include <ostream>

#include "cli/arguments.h"
#include "cli/output_files.h"
#include "common/fail.h"
#include "executor/check_redistribution.h"
#include "problem_file.h"
#include "report.h"
#include "shardplan/report/html.h"

namespace shardplan::cli {
namespace {

const std::string& required(const char* flag, const std::optional<std::string>& value) {
  if (!value) fail("{} is required, unless --problems names a file", flag);
  return *value;
}

RedistributionProblem problem_in(const RedistributeArguments& arguments) {
  const Shape shape = parse_shape("--shape", required("--shape", arguments.shape));
  const Shape to_shape = arguments.to_shape ? parse_shape("--to-shape", *arguments.to_shape) : shape;
  const std::string &from = required("--from", arguments.from), &to = required("--to", arguments.to);
  // A layout in MindSpore's form brings its own mesh, and lends it to the other side if that has none.
  const auto mesh = arguments.mesh      ? Mesh::parse(*arguments.mesh)
                    : mesh_within(from) ? mesh_within(from)
                                        : mesh_within(to);
  const auto to_mesh = arguments.to_mesh                    ? Mesh::parse(*arguments.to_mesh)
                       : arguments.mesh || !mesh_within(to) ? mesh
                                                            : mesh_within(to);
  return {"", within("--from", [&] { return parse_layout(from, shape, mesh); }),
          within("--to", [&] { return parse_layout(to, to_shape, to_mesh); })};
}

}  // namespace

void run_redistribute(const RedistributeArguments& arguments, std::ostream& out) {
  const Cluster cluster = Cluster::load(arguments.cluster);
  const DType dtype = parse_dtype(arguments.dtype);
  const auto notation = parse_notation(arguments.notation);
  const RedistributeOptions options =
      redistribute_options(arguments.objective, arguments.target, dtype, &cluster);
  const auto rank = arguments.rank ? std::optional(parse_count("--rank", *arguments.rank)) : std::nullopt;

  const auto report_on = [&](const RedistributionProblem& problem) {
    const auto& [id, from, to] = problem;
    if (rank && !from.mesh().position_of(*rank) && !to.mesh().position_of(*rank)) {
      fail("rank {} is not in {}{}", *rank, to_string(from.mesh()),
           from.mesh() == to.mesh() ? "" : " or " + to_string(to.mesh()));
    }
    const auto start = std::chrono::steady_clock::now();
    const Redistribution plan = redistribute(from, to, options);
    const std::chrono::duration<double, std::micro> elapsed = std::chrono::steady_clock::now() - start;
    if (arguments.verify) check_redistribution(from, to, plan);
    if (arguments.page_file) {
      require_separate("-o", *arguments.page_file, arguments.cluster, "the cluster file");
      write_whole(*arguments.page_file, redistribution_html(from, to, plan, dtype));
    }
    const RedistributionReport report = {from,  to,       plan, options,         cluster,
                                         dtype, notation, rank, elapsed.count(), arguments.verify};
    out << (arguments.json || arguments.problems ? report_as_json(report, id) : report_as_text(report));
  };
  if (!arguments.problems) return report_on(problem_in(arguments));
  for (const RedistributionProblem& problem : read_problems(*arguments.problems)) {
    within("problem " + problem.id, [&] { report_on(problem); });
  }
}

}  // namespace shardplan::cli
