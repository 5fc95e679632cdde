#include <onnx/onnx_pb.h>

#include <charconv>
#include <cstring>

#include "frontend/assembler.h"

namespace shardplan {
namespace {

using namespace frontend;

template <class Message>
Message parse_message(std::string_view bytes, std::string_view what) {
  Message message;
  if (bytes.size() > INT_MAX || !message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    fail("it is not {}, or it is damaged", what);
  }
  return message;
}

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

// Without raw_data, each element is in the low bytes of an entry of a list, which depends on the dtype.
std::pair<std::string_view, int64_t> stored_elements(const onnx::TensorProto& proto, DType dtype) {
  const auto of = [](const auto& list) {
    const int64_t width = sizeof(*list.data());
    return std::pair(std::string_view(reinterpret_cast<const char*>(list.data()), list.size() * width),
                     width);
  };
  if (proto.has_raw_data()) return {proto.raw_data(), size_of(dtype)};
  if (dtype == DType::kFloat32) return of(proto.float_data());
  if (dtype == DType::kFloat64) return of(proto.double_data());
  if (dtype == DType::kInt64) return of(proto.int64_data());
  if (dtype == DType::kUInt64 || dtype == DType::kUInt32) return of(proto.uint64_data());
  return of(proto.int32_data());
}

Array to_array(const onnx::TensorProto& proto) {
  static_assert(std::endian::native == std::endian::little);
  const DType dtype = dtype_from_onnx(proto.data_type());
  const Shape shape(proto.dims().begin(), proto.dims().end());
  const auto [stored, width] = stored_elements(proto, dtype);
  if (std::ssize(stored) != checked_multiply(element_count(shape), width)) {
    fail("a tensor of shape {} has data for {} elements", to_string(shape), std::ssize(stored) / width);
  }
  Array array(dtype, shape);
  const int64_t bytes = size_of(dtype);
  kernels::copy_box(reinterpret_cast<const std::byte*>(stored.data()), Shape{width, 1}, array.bytes(),
                    Shape{bytes, 1}, Shape{array.size(), bytes}, 1);
  for (int64_t i = 0; dtype == DType::kBool && i < array.size(); ++i) {
    array.data<uint8_t>()[i] = array.data<uint8_t>()[i] != 0 ? 1 : 0;
  }
  return array;
}

ExternalData external_data(const onnx::TensorProto& proto, const std::filesystem::path& folder) {
  ExternalData data{folder.string()};
  for (const auto& entry : proto.external_data()) {
    const std::string& text = entry.value();
    if (entry.key() == "location") data.file = text;
    if (entry.key() == "offset" &&
        std::from_chars(text.data(), text.data() + text.size(), data.offset).ec != std::errc()) {
      fail("its external data has the offset '{}'", text);
    }
  }
  return data;
}

Tensor initializer(const onnx::TensorProto& proto, bool is_input, const std::filesystem::path& folder) {
  Tensor tensor{proto.name(),
                Role::kParameter,
                {dtype_from_onnx(proto.data_type())},
                {proto.dims().begin(), proto.dims().end()}};
  if (proto.data_location() == onnx::TensorProto::EXTERNAL) {
    tensor.external = external_data(proto, folder);
    return tensor;
  }
  tensor.value = std::make_shared<Array>(to_array(proto));
  if (!is_input && (tensor.shape.empty() || !is_float(tensor.dtype()))) tensor.role = Role::kConstant;
  return tensor;
}

std::vector<WrittenDim> written_shape(const onnx::ValueInfoProto& info) {
  std::vector<WrittenDim> shape;
  for (const auto& dim : info.type().tensor_type().shape().dim()) {
    if (dim.has_dim_value() && dim.dim_value() >= 0) {
      shape.emplace_back(dim.dim_value());
    } else if (!dim.dim_param().empty()) {
      shape.emplace_back(dim.dim_param());
    } else {
      shape.emplace_back(std::monostate());
    }
  }
  return shape;
}

Tensor input(const onnx::ValueInfoProto& info, const Assembler& assembler, const LoadOptions& options) {
  if (!info.type().has_tensor_type()) fail("only tensors are supported, not sequences, maps or optionals");
  const auto& type = info.type().tensor_type();
  Tensor tensor{info.name(),
                Role::kInput,
                {dtype_from_onnx(type.elem_type())},
                assembler.bind(info.name(), written_shape(info))};
  if (!type.has_shape()) {
    const auto given = options.values.find(info.name());
    if (given == options.values.end()) fail("it has no shape; give its value with --input");
    tensor.shape = given->second->shape();
  }
  return tensor;
}

Attributes::Value attribute_value(const onnx::AttributeProto& proto) {
  switch (proto.type()) {
    case onnx::AttributeProto::INT:
      return proto.i();
    case onnx::AttributeProto::FLOAT:
      return double{proto.f()};
    case onnx::AttributeProto::STRING:
      return proto.s();
    case onnx::AttributeProto::INTS:
      return Shape(proto.ints().begin(), proto.ints().end());
    case onnx::AttributeProto::FLOATS:
      return std::make_shared<Array>(
          Array::of(DType::kFloat32, {proto.floats_size()}, {proto.floats().begin(), proto.floats().end()}));
    case onnx::AttributeProto::TENSOR:
      return std::make_shared<Array>(to_array(proto.t()));
    default:
      fail("attribute '{}' is of a kind that is not supported", proto.name());
  }
}

std::vector<WrittenOp> written_ops(const onnx::GraphProto& graph) {
  std::vector<WrittenOp> ops;
  std::map<std::string, std::vector<std::string>> unsupported;
  for (const onnx::NodeProto& node : graph.node()) {
    const std::string type =
        is_standard(node.domain()) ? node.op_type() : node.domain() + "." + node.op_type();
    ops.push_back({type,
                   node.name(),
                   {node.input().begin(), node.input().end()},
                   {node.output().begin(), node.output().end()}});
    if (find_op(type) == nullptr) unsupported[type].push_back("'" + ops.back().own_name() + "'");
  }
  if (!unsupported.empty()) {
    constexpr size_t kShown = 3;
    std::string list;
    for (const auto& [type, nodes] : unsupported) {
      list += fmt::format("\n  {} at {}", type,
                          fmt::join(std::span(nodes).first(std::min(kShown, nodes.size())), ", "));
      if (nodes.size() > kShown) list += fmt::format(" and {} more nodes", nodes.size() - kShown);
    }
    fail("it has ops that are not supported:{}", list);
  }
  for (int index = 0; index < graph.node_size(); ++index) {
    within(ops[index].label(), [&] {
      for (const auto& attribute : graph.node(index).attribute()) {
        ops[index].attributes.set(attribute.name(), attribute_value(attribute));
      }
    });
  }
  return ops;
}

int64_t opset_of(const onnx::ModelProto& model) {
  for (const auto& opset : model.opset_import()) {
    if (is_standard(opset.domain())) return opset.version();
  }
  fail("it imports no opset of the standard ONNX ops");
}

}  // namespace

Array parse_onnx_tensor(std::string_view bytes) {
  return to_array(parse_message<onnx::TensorProto>(bytes, "an ONNX tensor"));
}

Graph parse_onnx(std::string_view bytes, const std::filesystem::path& folder, const LoadOptions& options) {
  const auto model = parse_message<onnx::ModelProto>(bytes, "an ONNX model");
  if (!model.has_graph()) fail("it is not an ONNX model: it has no graph");
  const onnx::GraphProto& proto = model.graph();
  const std::vector<WrittenOp> ops = written_ops(proto);
  Assembler assembler(options, opset_of(model));

  std::set<std::string> inputs, initializers;
  for (const auto& info : proto.input()) {
    inputs.insert(info.name());
    assembler.learn_dims(info.name(), written_shape(info));
  }
  for (const auto& tensor : proto.initializer()) initializers.insert(tensor.name());
  for (const auto& info : proto.input()) {
    if (initializers.contains(info.name())) continue;
    within(fmt::format("input '{}'", info.name()),
           [&] { assembler.add_source(input(info, assembler, options)); });
  }
  for (const auto& tensor : proto.initializer()) {
    within(fmt::format("initializer '{}'", tensor.name()),
           [&] { assembler.add_source(initializer(tensor, inputs.contains(tensor.name()), folder)); });
  }
  assembler.add_ops(ops);

  std::vector<std::string> outputs;
  for (const auto& info : proto.output()) outputs.push_back(info.name());
  Graph graph = assembler.finish(outputs);
  // Shape arithmetic has done its work by now. Inputs stay, so that they can still be given.
  graph.prune(inputs);
  return graph;
}

}  // namespace shardplan
