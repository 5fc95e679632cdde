#include "problem_file.h"

#include <filesystem>
#include <fstream>

#include "common/json.h"

namespace shardplan::cli {
namespace {

const Json& list_of(const Json& json, std::string_view what) {
  if (!json.is_array()) fail("expected a list of {}, not {}", what, excerpt(json));
  return json;
}

int64_t size_in(const Json& json) {
  const auto size = whole_number(json);
  if (!size) fail("a size must be a whole number, not {}", excerpt(json));
  return *size;
}

std::string axis_name(const Json& json) {
  if (!json.is_string()) fail("an axis is named in quotes, not as {}", excerpt(json));
  return json.get<std::string>();
}

Shape read_shape(const Json& json) {
  Shape shape;
  for (const Json& size : list_of(json, "sizes")) shape.push_back(size_in(size));
  element_count(shape);
  return shape;
}

TensorLayout read_side(const Json& json, const Shape& shape) {
  require_keys_among(json, {"mesh", "dims", "partial"});
  std::vector<Mesh::Axis> named;
  for (const Json& axis : list_of(required(json, "mesh"), "axes")) {
    if (!axis.is_array() || axis.size() != 2)
      fail(R"(a mesh axis is written ["a", 4], not {})", excerpt(axis));
    named.push_back({axis_name(axis[0]), size_in(axis[1])});
  }
  const Mesh mesh(std::move(named));
  const auto axes_in = [&](const Json& names) {
    std::vector<DeviceAxis> axes;
    for (const Json& name : list_of(names, "axis names")) axes.push_back(mesh.axis(axis_name(name)));
    return axes;
  };
  const Json& entries = list_of(required(json, "dims"), "the axes of each dimension");
  if (entries.size() != shape.size()) {
    fail("\"dims\" has {} entries, but the shape {} has {}", entries.size(), to_string(shape), shape.size());
  }
  std::vector<Split> dims;
  dims.reserve(shape.size());
  for (size_t dim = 0; dim < shape.size(); ++dim)
    dims.push_back(Split::over(shape[dim], axes_in(entries[dim])));
  return {mesh, std::move(dims),
          json.contains("partial") ? axes_in(json["partial"]) : std::vector<DeviceAxis>()};
}

RedistributionProblem read_problem(const Json& json, int line) {
  require_keys_among(json, {"id", "family", "shape", "dst_shape", "src", "dst"});
  const Shape shape = read_shape(required(json, "shape"));
  const Shape to_shape = json.contains("dst_shape") ? read_shape(json["dst_shape"]) : shape;
  const auto side = [&](const char* key, const Shape& own) {
    const Json& object = required(json, key);
    return within(key, [&] { return read_side(object, own); });
  };
  return {json.value("id", Json(line)).dump(), side("src", shape), side("dst", to_shape)};
}

}  // namespace

std::vector<RedistributionProblem> read_problems(const std::string& path) {
  std::ifstream file(path);
  if (!file || std::filesystem::is_directory(path)) fail("cannot read the problem file '{}'", path);
  std::vector<RedistributionProblem> problems;
  std::string text;
  for (int line = 1; std::getline(file, text); ++line) {
    if (text.find_first_not_of(" \t\r\xEF\xBB\xBF") == std::string::npos) continue;
    problems.push_back(
        within(fmt::format("{}, line {}", path, line), [&] { return read_problem(parse_json(text), line); }));
  }
  if (problems.empty()) fail("{} holds no problems", path);
  return problems;
}

}  // namespace shardplan::cli
