#include <zlib.h>

#include <algorithm>
#include <climits>

#include "common/fail.h"
#include "graph/pin_globs.h"
#include "plan.pb.h"
#include "shardplan/layout/notation.h"
#include "shardplan/program/plan.h"

namespace shardplan {
namespace {

constexpr std::string_view kFormat = "shardplan";
constexpr uint32_t kVersion = 3;

uint32_t checksum(const std::string& bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

template <class List, class Field>
void put(const List& list, Field* field) {
  field->Add(list.begin(), list.end());
}

template <class Field>
auto get(const Field& field) {
  return std::vector(field.begin(), field.end());
}

void write(const Tensor& tensor, bool with_data, proto::Tensor& out) {
  out.set_name(tensor.name);
  out.set_role(static_cast<proto::Tensor::Role>(tensor.role));
  out.set_internal(tensor.internal);
  if (tensor.replaces >= 0) out.set_replaces(tensor.replaces);
  if (tensor.parameter >= 0) out.set_parameter(tensor.parameter);
  if (tensor.role == Role::kComputed || !with_data) return;
  out.set_dtype(std::string(name_of(tensor.dtype())));
  put(tensor.shape, out.mutable_shape());
  if (tensor.value) {
    out.mutable_value()->assign(tensor.value->data<char>(),
                                tensor.value->data<char>() + tensor.value->byte_size());
  } else if (tensor.external) {
    out.mutable_external()->set_folder(tensor.external->folder);
    out.mutable_external()->set_file(tensor.external->file);
    out.mutable_external()->set_offset(tensor.external->offset);
  }
}

Tensor read_source(const proto::Tensor& in) {
  if (!proto::Tensor::Role_IsValid(in.role())) fail("'{}' has an unknown role", in.name());
  Tensor tensor{in.name(), static_cast<Role>(in.role()), {parse_dtype(in.dtype())}, get(in.shape())};
  tensor.internal = in.internal();
  if (in.has_external())
    tensor.external = {in.external().folder(), in.external().file(), in.external().offset()};
  if (in.has_value()) {
    if (std::ssize(in.value()) != checked_multiply(element_count(tensor.shape), size_of(tensor.dtype()))) {
      fail("the value of '{}' has the wrong size", in.name());
    }
    if (tensor.dtype() == DType::kBool &&
        std::ranges::any_of(in.value(), [](uint8_t byte) { return byte > 1; }))
      fail("the value of '{}' is neither true nor false", in.name());
    auto value = std::make_shared<Array>(tensor.dtype(), tensor.shape);
    std::ranges::copy(in.value(), value->data<char>());
    tensor.value = std::move(value);
  }
  return tensor;
}

void write(const Node& node, proto::Node& out) {
  out.set_primitive(std::string(node.primitive->name));
  out.set_op(node.op);
  put(node.inputs, out.mutable_inputs());
  for (const auto& [name, value] : node.attributes.all()) {
    proto::Node::Attribute& attribute = *out.add_attributes();
    attribute.set_name(name);
    if (const auto* integer = std::get_if<int64_t>(&value)) {
      attribute.set_integer(*integer);
    } else if (const auto* text = std::get_if<std::string>(&value)) {
      attribute.set_text(*text);
    } else {
      put(node.attributes.integers(name), attribute.mutable_integers());
    }
  }
}

Attributes read_attributes(const proto::Node& in) {
  Attributes attributes;
  for (const proto::Node::Attribute& attribute : in.attributes()) {
    attributes.set(attribute.name(), attribute.has_integer() ? Attributes::Value(attribute.integer())
                                     : attribute.has_text()  ? Attributes::Value(attribute.text())
                                                             : Attributes::Value(get(attribute.integers())));
  }
  return attributes;
}

using OperandPins = google::protobuf::RepeatedPtrField<proto::OperandPin>;

void write(const Op::Pins& pins, OperandPins& out) {
  for (const auto& [tensor, pin] : pins) {
    proto::OperandPin& written = *out.Add();
    written.set_tensor(tensor);
    if (const auto* matrix = std::get_if<MatrixPin>(&pin)) {
      put(matrix->matrix, written.mutable_matrix());
      put(matrix->axis_of_dim, written.mutable_axis_of_dim());
      written.set_table_slices(matrix->table_slices);
    } else {
      written.set_layout(std::get<std::string>(pin));
    }
  }
}

Op::Pins read_pins(const OperandPins& in) {
  Op::Pins pins;
  pins.reserve(in.size());
  for (const proto::OperandPin& pin : in) {
    pins.emplace_back(pin.tensor(), pin.has_layout() ? OperandPin(pin.layout())
                                                     : MatrixPin{get(pin.matrix()), get(pin.axis_of_dim()),
                                                                 pin.table_slices()});
  }
  return pins;
}

void write(const Graph& graph, bool with_data, proto::Graph& out) {
  for (const Tensor& tensor : graph.tensors()) write(tensor, with_data, *out.add_tensors());
  for (const Node& node : graph.nodes()) write(node, *out.add_nodes());
  for (const Op& op : graph.ops()) {
    proto::Op& written = *out.add_ops();
    written.set_name(op.name);
    written.set_type(op.type);
    written.set_pass(static_cast<proto::Op::Pass>(op.pass));
    if (op.layer >= 0) written.set_layer(op.layer);
    write(op.strategy, *written.mutable_strategy());
    write(op.out_strategy, *written.mutable_out_strategy());
  }
  for (const Pin& pin : graph.pins) {
    proto::Pin& written = *out.add_pins();
    written.set_glob(pin.glob);
    written.set_layout(pin.layout);
  }
  put(graph.outputs(), out.mutable_outputs());
  out.set_origin(graph.origin);
  if (graph.microbatches > 1) out.set_microbatches(graph.microbatches);
}

void begin_op(const proto::Op& in, Graph& graph) {
  if (!proto::Op::Pass_IsValid(in.pass())) fail("'{}' is in an unknown pass", in.name());
  graph.begin_op(in.name(), in.type(), static_cast<Pass>(in.pass()), in.has_layer() ? in.layer() : -1);
  graph.current_op().strategy = read_pins(in.strategy());
  graph.current_op().out_strategy = read_pins(in.out_strategy());
}

void read_links(const proto::Graph& in, Graph& graph) {
  for (int id = 0; id < in.tensors_size(); ++id) {
    const proto::Tensor& tensor = in.tensors(id);
    if (tensor.has_replaces()) graph.set_replaces(id, tensor.replaces());
    if (tensor.has_parameter()) graph.set_parameter(id, tensor.parameter());
  }
  if (in.has_microbatches()) graph.microbatches = in.microbatches();
  if (graph.microbatches < 1) fail("it has {} microbatches", graph.microbatches);
}

// Building it anew checks every node.
template <class SourceAt>
Graph read_graph(const proto::Graph& in, const SourceAt& source_at) {
  Graph graph;
  for (int id = 0; id < in.tensors_size(); ++id) {
    const proto::Tensor& tensor = in.tensors(id);
    if (tensor.role() != proto::Tensor::COMPUTED) {
      if (graph.add_source(source_at(id)) != id) fail("its tensors do not match its nodes");
      continue;
    }
    if (id == std::ssize(graph.tensors())) {
      if (std::ssize(graph.nodes()) == in.nodes_size()) fail("its tensors do not match its nodes");
      const proto::Node& node = in.nodes(static_cast<int>(graph.nodes().size()));
      for (int op = static_cast<int>(graph.ops().size()); op <= std::min(node.op(), in.ops_size() - 1);
           ++op) {
        begin_op(in.ops(op), graph);
      }
      graph.add_node(node.primitive(), get(node.inputs()), read_attributes(node));
    }
    if (!tensor.internal()) graph.set_name(id, tensor.name());
  }
  for (const TensorId output : in.outputs()) graph.add_output(output);
  graph.origin = in.origin();
  for (const proto::Pin& pin : in.pins()) graph.pins.push_back({pin.glob(), pin.layout()});
  read_links(in, graph);
  return graph;
}

void write(const Program& program, proto::Program& out) {
  out.set_mesh(to_string(program.mesh));
  for (const Buffer& buffer : program.buffers) {
    proto::Buffer& written = *out.add_buffers();
    written.set_tensor(buffer.tensor);
    written.set_layout(to_string(buffer.layout));
  }
  for (const Instruction& instruction : program.instructions) {
    proto::Instruction& written = *out.add_instructions();
    if (const Compute* compute = instruction.compute()) {
      written.set_node(compute->node);
      written.set_in_place(compute->in_place);
      written.set_is_view(compute->is_view);
    } else {
      const Move& move = *instruction.move();
      written.set_step(std::string(name_of(move.step.kind)));
      written.set_continues(move.continues);
      written.set_overlaps(move.overlaps);
      if (move.bucket >= 0) written.set_bucket(move.bucket);
    }
    put(instruction.inputs, written.mutable_inputs());
    put(instruction.outputs, written.mutable_outputs());
    put(instruction.frees, written.mutable_frees());
  }
  put(program.sources, out.mutable_sources());
  put(program.results, out.mutable_results());
  put(program.homes, out.mutable_homes());
}

template <class Item>
const Item& at(const std::vector<Item>& list, int index, std::string_view what) {
  if (index < 0 || index >= std::ssize(list)) fail("there is no {} {}", what, index);
  return list[index];
}

// What importing and training guarantee, and running and reports rely on.
void check_imported(const Graph& graph) {
  for (const TensorId id : graph.outputs()) {
    if (graph[id].element.list) fail("its output {} is no tensor", graph.describe(id));
  }
  for (const Tensor& tensor : graph.tensors()) {
    if (graph.microbatches > 1 && tensor.role == Role::kInput && (tensor.value || tensor.external))
      fail("its input '{}' has one value for all microbatches", tensor.name);
  }
  if (graph.is_training_step() &&
      (graph.outputs().empty() || element_count(graph[graph.outputs()[0]].shape) != 1))
    fail("its training step has no loss");
  match_pins(graph);
}

void read_graphs(const proto::Plan& in, Plan& plan) {
  plan.imported = read_graph(in.imported(), [&](int id) { return read_source(in.imported().tensors(id)); });
  plan.origins = get(in.origins());
  const auto origin_of = [&](TensorId id) -> const Tensor& {
    return at(plan.imported.tensors(), at(plan.origins, id, "origin"), "tensor");
  };
  plan.graph = read_graph(in.graph(), [&](int id) {
    if (origin_of(id).role == Role::kComputed) fail("one of its sources has no value");
    Tensor source = origin_of(id);
    source.replaces = source.parameter = -1;
    return source;
  });
  if (plan.origins.size() != plan.graph.tensors().size()) fail("it does not give each tensor one origin");
  for (TensorId id = 0; id < std::ssize(plan.origins); ++id) {
    const Tensor& tensor = plan.graph[id];
    if (plan.origins[id] != -1 &&
        (origin_of(id).element != tensor.element || origin_of(id).shape != tensor.shape))
      fail("its two graphs disagree");
  }
  if (!std::ranges::equal(plan.graph.outputs(), plan.imported.outputs(), {},
                          [&](TensorId id) { return plan.origins[id]; })) {
    fail("its two graphs have different outputs");
  }
  if (plan.graph.microbatches != plan.imported.microbatches) fail("its two graphs disagree");
  check_imported(plan.imported);
}

// What follows from the layouts is worked out again, not trusted.
Instruction read_instruction(const proto::Instruction& in, const Plan& plan) {
  const Program& program = plan.program;
  Instruction instruction{Move{}, get(in.inputs()), get(in.outputs()), get(in.frees())};
  Sharding layouts;
  for (const BufferId id : instruction.inputs)
    layouts.inputs.push_back(at(program.buffers, id, "buffer").layout);
  for (const BufferId id : instruction.outputs)
    layouts.outputs.push_back(at(program.buffers, id, "buffer").layout);
  if (in.has_node()) {
    const Node& node = at(plan.graph.nodes(), in.node(), "node");
    const auto tensor_of = [&](BufferId id) { return program.buffers[id].tensor; };
    if (!std::ranges::equal(instruction.inputs, node.inputs, {}, tensor_of) ||
        !std::ranges::equal(instruction.outputs, node.outputs, {}, tensor_of)) {
      fail("node {} is given the wrong buffers", in.node());
    }
    const std::vector<Sharding> found = match(node, program.mesh, KnownLayouts(layouts));
    if (found.empty()) fail("node {} cannot run in its layouts", in.node());
    instruction.action = Compute{in.node(), found.front(), in.in_place(), in.is_view()};
  } else {
    if (layouts.inputs.size() != 1 || layouts.outputs.size() != 1)
      fail("a step needs one input and one output");
    const RedistributeOptions options = {
        .element_bytes = plan.graph[program.buffers[instruction.inputs[0]].tensor].element.bytes(),
        .cluster = &plan.cluster};
    instruction.action =
        Move{make_step(parse_step_kind(in.step()), layouts.inputs[0], layouts.outputs[0], options),
             in.continues(), in.overlaps(), in.has_bucket() ? in.bucket() : -1};
  }
  return instruction;
}

void read_program(const proto::Program& in, Plan& plan) {
  Program& program = plan.program;
  program.mesh = Mesh::parse(in.mesh());
  for (const proto::Buffer& buffer : in.buffers()) {
    const Tensor& tensor = at(plan.graph.tensors(), buffer.tensor(), "tensor");
    program.buffers.push_back({buffer.tensor(), parse_layout(buffer.layout(), tensor.shape, program.mesh)});
  }
  for (const proto::Instruction& instruction : in.instructions())
    program.instructions.push_back(read_instruction(instruction, plan));
  program.sources = get(in.sources());
  program.results = get(in.results());
  program.homes = get(in.homes());
  check_program(plan.graph, program);
}

using Alternatives = google::protobuf::RepeatedPtrField<proto::Alternative>;

void write(const std::vector<Alternative>& alternatives, Alternatives& out) {
  for (const Alternative& alternative : alternatives) {
    proto::Alternative& written = *out.Add();
    written.set_name(alternative.name);
    written.set_mesh(alternative.mesh);
    written.set_recompute(alternative.recompute);
    written.set_seconds(alternative.seconds);
    written.set_peak_bytes(alternative.peak_bytes);
    written.set_fits(alternative.fits);
  }
}

std::vector<Alternative> read_alternatives(const Alternatives& in) {
  std::vector<Alternative> alternatives;
  alternatives.reserve(in.size());
  for (const proto::Alternative& one : in)
    alternatives.push_back(
        {one.name(), one.mesh(), one.recompute(), one.seconds(), one.peak_bytes(), one.fits()});
  return alternatives;
}

void write(const Findings& findings, proto::Plan& out) {
  out.set_search(findings.search);
  out.set_gap(findings.gap);
  for (const std::string& assumption : findings.assumptions) out.add_assumptions(assumption);
  for (const Explanation& explanation : findings.explanations) {
    proto::Explanation& written = *out.add_explanations();
    written.set_subject(explanation.subject);
    write(explanation.alternatives, *written.mutable_alternatives());
  }
  out.set_recompute(findings.recompute);
  out.set_recipe(findings.recipe);
  write(findings.recipes, *out.mutable_recipes());
  out.set_target(findings.target);
}

Findings read_findings(const proto::Plan& in) {
  Findings findings = {in.search(),    in.gap(),    get(in.assumptions()),           {},
                       in.recompute(), in.recipe(), read_alternatives(in.recipes()), in.target()};
  for (const proto::Explanation& explanation : in.explanations())
    findings.explanations.push_back({explanation.subject(), read_alternatives(explanation.alternatives())});
  return findings;
}

// The earliest that can hold the plan, so that older readers open what they can.
uint32_t version_for(const Plan& plan) {
  if (std::ranges::any_of(plan.program.instructions, &Instruction::is_view)) return 3;
  const bool is_scheduled =
      std::ranges::any_of(plan.program.instructions, [](const Instruction& instruction) {
        const Move* move = instruction.move();
        return move != nullptr && (move->overlaps || move->bucket >= 0);
      });
  const bool is_fused = std::ranges::any_of(plan.graph.nodes(),
                                            [](const Node& node) { return node.primitive->name == "Fused"; });
  return plan.graph.is_training_step() || is_scheduled || is_fused || !plan.findings.explanations.empty() ? 2
                                                                                                          : 1;
}

}  // namespace

std::string serialize_plan(const Plan& plan) {
  proto::Plan out;
  write(plan.imported, true, *out.mutable_imported());
  write(plan.graph, false, *out.mutable_graph());
  put(plan.origins, out.mutable_origins());
  write(plan.program, *out.mutable_program());
  out.set_cluster(plan.cluster.to_json());
  out.set_memory_limit(plan.memory_limit);
  write(plan.findings, out);
  constexpr size_t kRoomForHeader = 64;
  if (out.ByteSizeLong() > INT_MAX - kRoomForHeader) {
    fail("a plan file holds at most 2 GiB; save the model with its weights as external data");
  }

  proto::PlanFile file;
  file.set_format(std::string(kFormat));
  file.set_version(version_for(plan));
  file.set_plan(out.SerializeAsString());
  file.set_crc32(checksum(file.plan()));
  return file.SerializeAsString();
}

bool is_plan_file(std::string_view bytes) {
  proto::PlanFile start;
  start.set_format(std::string(kFormat));
  return bytes.starts_with(start.SerializeAsString());
}

Plan parse_plan(std::string_view bytes) {
  proto::PlanFile file;
  const bool whole =
      bytes.size() <= INT_MAX && file.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
  if (!is_plan_file(bytes)) fail("it is not a plan file");
  if (whole && file.version() > kVersion) {
    fail("it has format version {}, and this shardplan reads up to {}", file.version(), kVersion);
  }
  proto::Plan in;
  if (!whole || file.version() == 0 || file.crc32() != checksum(file.plan()) ||
      !in.ParseFromString(file.plan())) {
    fail("the plan file is damaged");
  }
  return within("the plan file is inconsistent", [&] {
    Plan plan{.cluster = Cluster::from_json(in.cluster()), .memory_limit = in.memory_limit()};
    read_graphs(in, plan);
    plan.findings = read_findings(in);
    read_program(in.program(), plan);
    return plan;
  });
}

}  // namespace shardplan
