#pragma once

#include <filesystem>
#include <functional>

#include "shardplan/graph/evaluate.h"

namespace shardplan {

struct LoadOptions {
  // The sizes of named dimensions.
  std::map<std::string, int64_t, std::less<>> dims;
  // Values of inputs, by name, where they are known. They bind named dimensions too, and an input that fixes
  // a shape becomes a constant.
  std::map<std::string, Value, std::less<>> values;
  // The same, for values that are read only if they fix a shape.
  struct Deferred {
    Shape shape;
    std::function<Value()> read;
  };
  std::map<std::string, Deferred, std::less<>> deferred;

  // Of a value of either kind, or null.
  const Shape* shape_of(std::string_view name) const;
  Value value_of(std::string_view name) const;
};

// Reads a .json spec or an .onnx model, gzipped or not. Throws Error naming the file, the node and the cause.
Graph load_graph(const std::filesystem::path& path, const LoadOptions& options = {});
// The same, for a file that has been read and unpacked already.
Graph parse_graph(std::string_view bytes, const std::filesystem::path& path, const LoadOptions& options = {});

Graph parse_spec(std::string_view json, const LoadOptions& options = {});
// External weights are looked for in `folder`, and only when the graph is run.
Graph parse_onnx(std::string_view bytes, const std::filesystem::path& folder,
                 const LoadOptions& options = {});
// One serialized TensorProto, as ONNX's test data holds them.
Array parse_onnx_tensor(std::string_view bytes);

// The ops that both formats may use.
std::vector<std::string_view> op_names();

}  // namespace shardplan
