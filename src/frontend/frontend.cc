#include "shardplan/frontend/frontend.h"

#include <algorithm>

#include "common/read_file.h"

namespace shardplan {
namespace {

std::string format_of(const std::filesystem::path& path) {
  std::string name = path.filename().string();
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  if (name.ends_with(".gz")) name.resize(name.size() - 3);
  return std::filesystem::path(name).extension().string();
}

}  // namespace

bool is_graph_file(const std::filesystem::path& path) {
  return format_of(path) == ".json" || format_of(path) == ".onnx";
}

Graph load_graph(const std::filesystem::path& path, const LoadOptions& options) {
  const std::string bytes = read_file(path);
  return within(path.string(), [&] {
    if (!is_graph_file(path)) fail("a graph must be a .json spec or an .onnx model, gzipped or not");
    Graph graph = format_of(path) == ".json"
                      ? parse_spec(bytes, options)
                      : parse_onnx(bytes, std::filesystem::absolute(path).parent_path(), options);
    graph.origin = path.string();
    return graph;
  });
}

}  // namespace shardplan
