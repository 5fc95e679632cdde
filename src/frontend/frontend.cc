#include "shardplan/frontend/frontend.h"

#include "common/lower_case.h"
#include "common/read_file.h"

namespace shardplan {
namespace {

std::string format_of(const std::filesystem::path& path) {
  std::string name = lower_case(path.filename().string());
  if (name.ends_with(".gz")) name.resize(name.size() - 3);
  return std::filesystem::path(name).extension().string();
}

}  // namespace

const Shape* LoadOptions::shape_of(std::string_view name) const {
  if (const auto found = values.find(name); found != values.end()) return &found->second->shape();
  const auto found = deferred.find(name);
  return found != deferred.end() ? &found->second.shape : nullptr;
}

Value LoadOptions::value_of(std::string_view name) const {
  if (const auto found = values.find(name); found != values.end()) return found->second;
  const auto found = deferred.find(name);
  return found != deferred.end() ? found->second.read() : nullptr;
}

Graph load_graph(const std::filesystem::path& path, const LoadOptions& options) {
  return parse_graph(read_file(path), path, options);
}

Graph parse_graph(std::string_view bytes, const std::filesystem::path& path, const LoadOptions& options) {
  return within(path.string(), [&] {
    if (format_of(path) != ".json" && format_of(path) != ".onnx")
      fail("it is not a plan file, and the name of a graph must end in .json or .onnx, or either and .gz");
    Graph graph = format_of(path) == ".json"
                      ? parse_spec(bytes, options)
                      : parse_onnx(bytes, std::filesystem::absolute(path).parent_path(), options);
    graph.origin = path.string();
    return graph;
  });
}

}  // namespace shardplan
