#include "calibrate/probes.h"

#include <fmt/format.h>

#include "graph/builder.h"
#include "shardplan/planner/planner.h"

namespace shardplan {
namespace {

class Probe {
 public:
  Probe() { graph_.begin_op("probe", "Probe"); }

  TensorId input(const char* name, DType dtype, Shape shape) {
    return graph_.add_source(
        {.name = name, .role = Role::kParameter, .element = {dtype}, .shape = std::move(shape)});
  }

  Plan finish(TensorId result, const Mesh& mesh, std::vector<Pin> pins) {
    graph_.set_name(result, "result");
    graph_.add_output(result);
    // With links this slow, the planner would never split what the pins leave whole.
    Cluster slow = Cluster::presets().front();
    slow.levels = {{.bandwidth = 1e3, .latency = 1, .pair_bandwidth = 1e3}};
    return plan(std::move(graph_),
                {.mesh = mesh, .cluster = slow, .pins = std::move(pins), .portable = true});
  }

  Builder build() { return Builder(graph_); }

 private:
  Graph graph_;
};

Plan product(const Mesh& mesh, DType dtype, int64_t rows, int64_t width) {
  Probe probe;
  const TensorId a = probe.input("a", dtype, {rows, width}), b = probe.input("b", dtype, {width, width});
  return probe.finish(probe.build().einsum({a, b}, {{0, 1}, {1, 2}}, {0, 2}), mesh, {{"*", "[-,-]"}});
}

Plan element_wise(const Mesh& mesh, const std::string& function, int64_t count) {
  Probe probe;
  std::vector<TensorId> operands = {probe.input("a", DType::kFloat32, {count})};
  if (kernels::arity(*kernels::find_function(function)) == 2)
    operands.push_back(probe.input("b", DType::kFloat32, {count}));
  return probe.finish(probe.build().apply(function, operands), mesh, {{"*", "[-]"}});
}

// A norm and an activation, which become fused chains.
Plan chain(const Mesh& mesh, int64_t rows, int64_t width) {
  Probe probe;
  Builder build = probe.build();
  const TensorId x = probe.input("x", DType::kFloat32, {rows, width});
  const TensorId scale = build.reduce(Merge::kSum, build.apply("Mul", {x, x}), {1}, true);
  const TensorId normal = build.apply("Add", build.apply("Mul", {x, scale}), 1);
  return probe.finish(build.apply("Mul", {normal, build.apply("Sigmoid", {normal})}), mesh, {{"*", "[-,-]"}});
}

}  // namespace

std::vector<Plan> kernel_probes(const Mesh& mesh) {
  std::vector<Plan> probes;
  for (const DType dtype : {DType::kBFloat16, DType::kFloat32, DType::kFloat64}) {
    for (const auto& [rows, width] : {std::pair(256, 256), {2048, 256}, {512, 1024}})
      probes.push_back(product(mesh, dtype, rows, width));
  }
  for (const auto& [rows, width] : {std::pair(256, 256), {8192, 64}, {1024, 1024}})
    probes.push_back(chain(mesh, rows, width));
  for (int64_t count = 16; count <= 1 << 24; count *= 4) {
    for (const char* function : {"Add", "Tanh"}) probes.push_back(element_wise(mesh, function, count));
  }
  return probes;
}

std::vector<Plan> collective_probes(const Mesh& mesh, const std::string& axis) {
  const int64_t group = mesh.axis(axis).count;
  const std::string rows = fmt::format("[{},-]", axis), columns = fmt::format("[-,{}]", axis),
                    addends = "[-,-]+" + axis;
  std::vector<Plan> probes;
  // The smallest is for the latency. Parts that are columns must be packed, and rows need not be.
  for (const int64_t side : {8, 512, 1024, 1536, 2048}) {
    for (const auto& [from, to] : {std::pair<std::string, std::string>(rows, "[-,-]"),
                                   {columns, "[-,-]"},
                                   {addends, rows},
                                   {addends, columns},
                                   {addends, "[-,-]"},
                                   {rows, columns}}) {
      Probe probe;
      const TensorId x = probe.input("x", DType::kFloat32, Shape(2, ceil_div(side, group) * group));
      probes.push_back(probe.finish(probe.build().identity(x), mesh, {{"x", from}, {"result", to}}));
    }
  }
  return probes;
}

}  // namespace shardplan
