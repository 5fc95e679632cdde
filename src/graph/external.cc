#include "shardplan/graph/external.h"

#include <filesystem>
#include <fstream>

#include "common/fail.h"

namespace shardplan {

namespace fs = std::filesystem;

fs::path weights_file(const Tensor& tensor) {
  const ExternalData& data = *tensor.external;
  // What the Python package writes for a weight that it leaves out.
  if (data.file == "weights-were-not-exported")
    fail("'{}' has no value, as the model was saved without its weights; give them as inputs", tensor.name);
  const fs::path folder = fs::path(data.folder).lexically_normal();
  fs::path path = (folder / data.file).lexically_normal();
  const auto refuse = [&](std::string_view why) {
    fail("the weights of '{}' are in {}, {}", tensor.name, path.string(), why);
  };
  std::error_code error;
  const fs::path inside =
      fs::weakly_canonical(path, error).lexically_relative(fs::weakly_canonical(folder, error));
  if (inside.empty() || *inside.begin() == "..") refuse("which is outside the model's folder");
  const auto size = static_cast<int64_t>(fs::file_size(path, error));
  if (error) refuse("which cannot be read: " + error.message());
  if (data.offset < 0 || element_count(tensor.shape) * tensor.element.bytes() > size - data.offset)
    refuse("which is too short");
  return path;
}

Value read_external(const Tensor& tensor) {
  const fs::path path = weights_file(tensor);
  auto value = std::make_shared<Array>(tensor.dtype(), tensor.shape);
  std::ifstream file(path, std::ios::binary);
  if (!file.seekg(tensor.external->offset).read(value->data<char>(), value->byte_size())) {
    fail("the weights of '{}' cannot be read from {}", tensor.name, path.string());
  }
  return value;
}

}  // namespace shardplan
