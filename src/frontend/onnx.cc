#include <charconv>
#include <cstring>

#include "frontend/onnx_marks.h"
#include "frontend/onnx_protos.h"

namespace shardplan {
namespace {

using namespace frontend;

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

int64_t byte_count(const onnx::StringStringEntryProto& entry) {
  const std::string& text = entry.value();
  int64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size() || count < 0)
    fail("its external data has the {} '{}'", entry.key(), text);
  return count;
}

ExternalData external_data(const onnx::TensorProto& proto, const Tensor& tensor,
                           const std::filesystem::path& folder) {
  const int64_t bytes = checked_multiply(element_count(tensor.shape), size_of(tensor.dtype()));
  ExternalData data{folder.string()};
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == "location") data.file = entry.value();
    if (entry.key() == "offset") data.offset = byte_count(entry);
    if (entry.key() == "length" && byte_count(entry) < bytes)
      fail("its external data has {} bytes, but {} takes {}", entry.value(), type_of(tensor), bytes);
  }
  return data;
}

// ONNX does not tell buffers from parameters, so the Python package marks them in their doc strings.
constexpr std::string_view kBufferMark = "shardplan:buffer";

Tensor initializer(const onnx::TensorProto& proto, bool is_input, const std::filesystem::path& folder) {
  Tensor tensor = stored_tensor(proto, folder);
  const bool is_literal = tensor.value && !is_input && (tensor.shape.empty() || !is_float(tensor.dtype()));
  if (is_literal || proto.doc_string() == kBufferMark) tensor.role = Role::kConstant;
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

Tensor input(const onnx::ValueInfoProto& info, Assembler& assembler, const LoadOptions& options) {
  if (!info.type().has_tensor_type()) fail("only tensors are supported, not sequences, maps or optionals");
  const auto& type = info.type().tensor_type();
  Tensor tensor{info.name(),
                Role::kInput,
                {dtype_from_onnx(type.elem_type())},
                assembler.bind(info.name(), written_shape(info))};
  if (!type.has_shape()) {
    const Shape* given = options.shape_of(info.name());
    if (given == nullptr) fail("it has no shape; give its value with --input");
    tensor.shape = *given;
  }
  return tensor;
}

// A graph that only calls functions may leave the import to them.
int64_t opset_of(const onnx::ModelProto& model) {
  auto imports = model.opset_import();
  for (const onnx::FunctionProto& function : model.functions()) imports.MergeFrom(function.opset_import());
  for (const auto& opset : imports) {
    if (is_standard(opset.domain())) return opset.version();
  }
  fail("it imports no opset of the standard ONNX ops");
}

}  // namespace

Tensor frontend::stored_tensor(const onnx::TensorProto& proto, const std::filesystem::path& folder) {
  Tensor tensor{proto.name(),
                Role::kParameter,
                {dtype_from_onnx(proto.data_type())},
                {proto.dims().begin(), proto.dims().end()}};
  if (proto.data_location() == onnx::TensorProto::EXTERNAL) {
    tensor.external = external_data(proto, tensor, folder);
  } else {
    tensor.value = std::make_shared<Array>(to_array(proto));
  }
  return tensor;
}

Array parse_onnx_tensor(std::string_view bytes) {
  return to_array(parse_message<onnx::TensorProto>(bytes, "an ONNX tensor"));
}

Graph parse_onnx(std::string_view bytes, const std::filesystem::path& folder, const LoadOptions& options) {
  const auto model = parse_message<onnx::ModelProto>(bytes, "an ONNX model");
  if (!model.has_graph()) fail("it is not an ONNX model: it has no graph");
  const onnx::GraphProto& proto = model.graph();
  std::set<std::string> inputs, initializers;
  std::vector<std::string> unknown_inputs;
  for (const auto& tensor : proto.initializer()) initializers.insert(tensor.name());
  for (const auto& info : proto.input()) {
    inputs.insert(info.name());
    if (!initializers.contains(info.name()) && options.shape_of(info.name()) == nullptr)
      unknown_inputs.push_back(info.name());
  }
  const std::vector<WrittenOp> ops = written_ops(model, folder);
  require_supported(ops, unknown_inputs);

  Assembler assembler(options, opset_of(model));
  for (const auto& info : proto.input()) {
    if (!initializers.contains(info.name())) assembler.learn_dims(info.name(), written_shape(info));
  }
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
  for (const auto& note : model.metadata_props()) follow_note(note.key(), note.value(), graph);
  return graph;
}

}  // namespace shardplan
