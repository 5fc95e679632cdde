// Programs built by hand, on a cluster whose times are round numbers. Every tensor has 1 KiB, so that:
//
//   Neg takes 2 s and Add 3 s, on whole tensors; half that on halves
//   over y, within a node, an all-gather or a reduce-scatter takes 1 s and an all-reduce 2 s
//   over x, between nodes, they take 4 s and 8 s
#pragma once

#include "shardplan/layout/notation.h"
#include "shardplan/program/overlap.h"
#include "support.h"

namespace shardplan {

constexpr int64_t kKiB = 1024;

struct Bench {
  Bench() { begin(Pass::kForward); }

  void begin(Pass pass) { graph.begin_op("op", "Test", pass); }

  BufferId add_buffer(TensorId tensor, TensorLayout layout) {
    program.buffers.push_back({tensor, std::move(layout)});
    const BufferId id = static_cast<BufferId>(program.buffers.size()) - 1;
    if (tensor == std::ssize(program.homes)) program.homes.push_back(id);
    return id;
  }

  TensorId tensor(BufferId id) const { return program.buffers[id].tensor; }
  TensorLayout layout(std::string_view text) const { return parse_layout(text, {256}, program.mesh); }

  BufferId source(Role role, std::string_view text = "[-]") {
    const TensorId id = graph.add_source({"s" + std::to_string(graph.tensors().size()), role, {}, {256}});
    return program.sources.emplace_back(add_buffer(id, layout(text)));
  }

  BufferId kernel(std::string_view primitive, const std::vector<BufferId>& inputs, Attributes attributes) {
    std::vector<TensorId> tensors;
    Sharding sharding = {{}, {program.buffers[inputs[0]].layout}};
    for (const BufferId id : inputs) {
      tensors.push_back(tensor(id));
      sharding.inputs.push_back(program.buffers[id].layout);
    }
    const BufferId output =
        add_buffer(graph.add_node(primitive, tensors, std::move(attributes))[0], sharding.outputs[0]);
    program.instructions.push_back(
        {Compute{static_cast<int>(graph.nodes().size()) - 1, sharding}, inputs, {output}});
    return output;
  }
  BufferId neg(BufferId a) { return kernel("Apply", {a}, {{"function", "Neg"}}); }
  BufferId add(BufferId a, BufferId b) { return kernel("Apply", {a, b}, {{"function", "Add"}}); }
  BufferId reshape(BufferId a) { return kernel("Reshape", {a}, {{"shape", Shape{256}}}); }

  BufferId move(BufferId from, StepKind kind, std::string_view to, Move marks = {}) {
    marks.step = make_step(kind, program.buffers[from].layout, layout(to), {.cluster = &cluster});
    const BufferId output = add_buffer(tensor(from), layout(to));
    program.instructions.push_back({std::move(marks), {from}, {output}});
    return output;
  }
  BufferId gather(BufferId from, const Move& marks = {}) {
    return move(from, StepKind::kAllGather, "[-]", marks);
  }
  BufferId reduce(BufferId from, const Move& marks = {}) {
    return move(from, StepKind::kAllReduce, "[-]", marks);
  }

  BufferId home(BufferId id) { return program.homes[tensor(id)] = id; }
  BufferId gradient(BufferId id, BufferId parameter) {
    graph.set_parameter(tensor(id), tensor(parameter));
    return home(id);
  }
  BufferId replace(BufferId source, BufferId next) {
    graph.set_replaces(tensor(next), tensor(source));
    return home(next);
  }

  Forecast finish(const std::vector<BufferId>& results) {
    for (const BufferId id : results) graph.add_output(tensor(home(id)));
    program.results = results;
    place_frees(graph, program);
    return checked_forecast();
  }

  Forecast checked_forecast() const {
    check_program(graph, program);
    return forecast(graph, program, cluster);
  }

  // Of a copy, which must be valid and have the forecast that was returned with it.
  Forecast overlapped(Overlap overlap = Overlap::kAll, int64_t memory_limit = INT64_MAX) const {
    Bench copy = *this;
    Forecast returned = overlap_communication(graph, copy.program, cluster, overlap, memory_limit);
    const Forecast again = copy.checked_forecast();
    EXPECT_EQ(returned.seconds, again.seconds);
    EXPECT_EQ(returned.peak_bytes, again.peak_bytes);
    EXPECT_EQ(returned.live_at_peak, again.live_at_peak);
    EXPECT_EQ(repeated_count(graph, copy.program), repeated_count(graph, program));
    return returned;
  }

  Cluster cluster = {.memory_bandwidth = 1024,
                     .flops32 = 1,
                     .levels = {{"inner", 2, 512, 0, 512}, {"outer", 0, 128, 0, 128}}};
  Graph graph;
  Program program = {Mesh::parse("x=2,y=2")};
};

}  // namespace shardplan
