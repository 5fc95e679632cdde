// Flattens a model's nodes. The tensors inside a function or a subgraph get their node's output as a prefix.
#include <fmt/ranges.h>

#include <algorithm>

#include "frontend/onnx_marks.h"
#include "frontend/onnx_protos.h"
#include "shardplan/graph/external.h"

namespace shardplan::frontend {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;
using WrittenOps = std::vector<WrittenOp>;

void require_shallow(int depth) {
  constexpr int kMostNesting = 64;
  if (depth > kMostNesting)
    fail("functions call themselves, or they and subgraphs nest over {} deep", kMostNesting);
}

// Fields that older ONNX libraries do not know, so we find them by number.
constexpr int kNodeOverload = 8, kFunctionDefaults = 11, kFunctionOverload = 13;

std::vector<std::string> field_of(const google::protobuf::Message& message, int number) {
  google::protobuf::UnknownFieldSet fields;
  if (!fields.ParseFromString(message.SerializeAsString())) fail("a node or a function nests too deeply");
  std::vector<std::string> values;
  for (int i = 0; i < fields.field_count(); ++i) {
    const auto& field = fields.field(i);
    if (field.number() == number && field.type() == google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED)
      values.emplace_back(field.length_delimited());
  }
  return values;
}

std::string full_name(const std::string& domain, const std::string& name) {
  return is_standard(domain) ? name : domain + "." + name;
}

// What the names within a graph or a function stand for.
struct Scope {
  std::string prefix;
  std::unordered_map<std::string, std::string> tensors;
  std::map<std::string, const onnx::AttributeProto*> attributes;
  const Scope* outer = nullptr;  // A subgraph sees the tensors around it.
  int depth = 0;

  std::string tensor(const std::string& name) const {
    const auto found = tensors.find(name);
    if (found != tensors.end()) return found->second;
    return outer != nullptr ? outer->tensor(name) : name.empty() ? name : prefix + name;
  }
  // Null if it refers to an attribute that the caller left out.
  const onnx::AttributeProto* attribute(const onnx::AttributeProto& written) const {
    if (written.ref_attr_name().empty()) return &written;
    const auto found = attributes.find(written.ref_attr_name());
    return found != attributes.end() ? found->second : nullptr;
  }
};

class NodeReader {
 public:
  NodeReader(const onnx::ModelProto& model, std::filesystem::path folder) : folder_(std::move(folder)) {
    for (const onnx::FunctionProto& proto : model.functions()) {
      Function& function =
          functions_[full_name(proto.domain(), proto.name())][overload(proto, kFunctionOverload)];
      function.proto = &proto;
      for (const std::string& bytes : field_of(proto, kFunctionDefaults))
        function.defaults.push_back(parse_message<onnx::AttributeProto>(bytes, "an ONNX model"));
    }
  }

  // Before any are read, since functions that each call the next one twice would fill the memory.
  int64_t count(const Nodes& nodes, int depth = 0) {
    require_shallow(depth);
    int64_t total = 0;
    for (const onnx::NodeProto& node : nodes) {
      if (const Function* function = function_for(full_name(node.domain(), node.op_type()), node)) {
        if (!counts_.contains(function)) counts_.emplace(function, count(function->proto->node(), depth + 1));
        total += counts_[function];
      }
      for (const onnx::AttributeProto& attribute : node.attribute()) {
        if (attribute.has_g()) total += count(attribute.g().node(), depth + 1);
      }
      require_few_nodes(++total);
    }
    return total;
  }

  void read(const Nodes& nodes, const Scope& scope, WrittenOps& ops) {
    for (const onnx::NodeProto& node : nodes) {
      WrittenOp op{full_name(node.domain(), node.op_type()),
                   node.name().empty() ? "" : scope.prefix + node.name()};
      for (const std::string& name : node.input()) op.inputs.push_back(scope.tensor(name));
      for (const std::string& name : node.output()) op.outputs.push_back(scope.tensor(name));
      if (const Function* function = function_for(op.type, node)) {
        inline_call(*function, node, op, scope, ops);
        continue;
      }
      if (op.type == "If") {
        op.subgraphs = {subgraph(node, "then_branch", op, scope), subgraph(node, "else_branch", op, scope)};
      } else if (op.type == "Loop") {
        op.subgraphs = {subgraph(node, "body", op, scope)};
      } else if (find_op(op.type) != nullptr || is_sequence_op(op.type)) {
        within(op.label(), [&] { read_attributes(node, scope, op.attributes); });
      }
      follow_mark(node.doc_string(), op);
      ops.push_back(std::move(op));
    }
  }

 private:
  struct Function {
    const onnx::FunctionProto* proto = nullptr;
    std::vector<onnx::AttributeProto> defaults;
  };

  Scope scope_within(const WrittenOp& op, const Scope& around) {
    require_shallow(around.depth + 1);
    const auto named = std::ranges::find_if_not(op.outputs, &std::string::empty);
    std::string prefix = named != op.outputs.end() ? *named : op.name;
    // A function's last call has the same output as the call of the function itself.
    if (const int earlier = prefixes_[prefix]++; earlier > 0) prefix += fmt::format("#{}", earlier);
    return {.prefix = prefix + "/", .depth = around.depth + 1};
  }

  static std::string overload(const google::protobuf::Message& message, int number) {
    return fmt::format("{}", fmt::join(field_of(message, number), ""));
  }

  const Function* function_for(const std::string& type, const onnx::NodeProto& node) const {
    const auto overloads = functions_.find(type);
    if (overloads == functions_.end()) return nullptr;
    const auto found = overloads->second.find(overload(node, kNodeOverload));
    return found != overloads->second.end() ? &found->second : nullptr;
  }

  void inline_call(const Function& function, const onnx::NodeProto& node, const WrittenOp& call,
                   const Scope& around, WrittenOps& ops) {
    const onnx::FunctionProto& body = *function.proto;
    if (node.input_size() > body.input_size() || node.output_size() > body.output_size())
      fail("{}: it has more inputs or outputs than its function", call.label());
    Scope scope = scope_within(call, around);
    for (const onnx::AttributeProto& fallback : function.defaults)
      scope.attributes[fallback.name()] = &fallback;
    for (const onnx::AttributeProto& written : node.attribute()) {
      if (const auto* given = around.attribute(written)) scope.attributes[written.name()] = given;
    }
    for (int i = 0; i < body.input_size(); ++i)
      scope.tensors[body.input(i)] = i < node.input_size() ? call.inputs[i] : "";
    WrittenOps copies;
    for (int i = 0; i < node.output_size(); ++i) {
      if (call.outputs[i].empty()) continue;
      const auto [known, is_new] = scope.tensors.try_emplace(body.output(i), call.outputs[i]);
      if (!is_new) copies.push_back({"Identity", "", {known->second}, {call.outputs[i]}});
    }
    read(body.node(), scope, ops);
    ops.insert(ops.end(), copies.begin(), copies.end());
  }

  Subgraph subgraph(const onnx::NodeProto& node, const char* name, const WrittenOp& op, const Scope& around) {
    const auto found =
        std::ranges::find_if(node.attribute(), [&](const auto& a) { return a.name() == name; });
    if (found == node.attribute().end() || !found->has_g())
      fail("{}: it needs the graph '{}'", op.label(), name);
    const onnx::GraphProto& graph = found->g();
    Scope scope = scope_within(op, around);
    scope.outer = &around;
    scope.attributes = around.attributes;
    const auto define = [&](const std::string& own) {
      return scope.tensors[own] = own.empty() ? own : scope.prefix + own;
    };
    Subgraph made;
    for (const onnx::ValueInfoProto& input : graph.input()) made.inputs.push_back(define(input.name()));
    for (const onnx::TensorProto& tensor : graph.initializer())
      made.ops.push_back({"Constant", "", {}, {define(tensor.name())}, {{"value", value_of(tensor)}}});
    for (const onnx::NodeProto& inner : graph.node()) std::ranges::for_each(inner.output(), define);
    read(graph.node(), scope, made.ops);
    for (const onnx::ValueInfoProto& output : graph.output())
      made.outputs.push_back(scope.tensor(output.name()));
    return made;
  }

  void read_attributes(const onnx::NodeProto& node, const Scope& scope, Attributes& attributes) const {
    for (const onnx::AttributeProto& written : node.attribute()) {
      if (const auto* given = scope.attribute(written)) attributes.set(written.name(), value_of(*given));
    }
  }

  Value value_of(const onnx::TensorProto& proto) const {
    const Tensor tensor = stored_tensor(proto, folder_);
    return tensor.external ? read_external(tensor) : tensor.value;
  }

  Attributes::Value value_of(const onnx::AttributeProto& proto) const {
    switch (proto.type()) {
      case onnx::AttributeProto::INT:
        return proto.i();
      case onnx::AttributeProto::FLOAT:
        return double{proto.f()};
      case onnx::AttributeProto::STRING:
        return proto.s();
      case onnx::AttributeProto::STRINGS:
        return fmt::format("{}", fmt::join(proto.strings(), ","));
      case onnx::AttributeProto::INTS:
        return Shape(proto.ints().begin(), proto.ints().end());
      case onnx::AttributeProto::FLOATS:
        return std::make_shared<Array>(Array::of(DType::kFloat32, {proto.floats_size()},
                                                 {proto.floats().begin(), proto.floats().end()}));
      case onnx::AttributeProto::TENSOR:
        return value_of(proto.t());
      default:
        fail("attribute '{}' is of a kind that is not supported", proto.name());
    }
  }

  std::filesystem::path folder_;
  // By name, and then by overload.
  std::map<std::string, std::map<std::string, Function>> functions_;
  std::unordered_map<std::string, int> prefixes_;
  std::map<const Function*, int64_t> counts_;
};

}  // namespace

std::vector<WrittenOp> written_ops(const onnx::ModelProto& model, const std::filesystem::path& folder) {
  WrittenOps ops;
  NodeReader reader(model, folder);
  reader.count(model.graph().node());
  reader.read(model.graph().node(), {}, ops);
  return ops;
}

}  // namespace shardplan::frontend
