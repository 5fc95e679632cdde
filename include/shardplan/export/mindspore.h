// Reads MindSpore's strategy file.
#pragma once

#include <map>

#include "shardplan/layout/tensor_layout.h"

namespace shardplan {

// Whether the bytes are a strategy file, as protobuf or as JSON.
bool is_strategy_file(std::string_view bytes);

// The layouts of parameters, by name. Whatever is damaged or has no exact layout throws Error.
class StrategyFile {
 public:
  // One parameter's layout, in the file's terms.
  struct Entry {
    Shape matrix;
    std::vector<Shape> axes_of_dims;  // Major first, and counted from the matrix's right.
    Shape shape;                      // Only JSON has it.
    Shape rows;                       // Of each slice, if they are set by hand.
    int64_t fields = 0;               // The rows are so many parts, each split on its own.
    int64_t optimizer_shards = 0;     // So many copies share out each tile's rows; -1 is all of them.
    bool operator==(const Entry&) const = default;
  };

  // Takes protobuf or JSON.
  explicit StrategyFile(std::string_view bytes);

  // Of all stages together. Each pipeline stage has an equal run of the ranks.
  int64_t devices() const { return stages_ * stage_devices_; }
  int64_t stages() const { return stages_; }
  // Without the "STAGE-" of a merged file.
  std::vector<std::string> names() const;
  bool contains(const std::string& name) const { return entries_.contains(name); }
  bool splits(const std::string& name) const;

  // How the parameter is stored. Its mesh has the ranks of the stages that hold it.
  TensorLayout layout(const std::string& name, const Shape& shape) const;
  // How ops take it, if optimizer sharding stores it otherwise.
  std::optional<TensorLayout> compute_layout(const std::string& name, const Shape& shape) const;
  // The shape of the whole parameter, given that of any one shard.
  Shape whole_shape(const std::string& name, const Shape& shard) const;

 private:
  const Entry& entry(const std::string& name) const;
  TensorLayout on_its_stages(const std::string& name, const TensorLayout& layout) const;

  std::map<std::string, std::map<int64_t, Entry>> entries_;  // By name and stage.
  int64_t stages_ = 1;
  int64_t stage_devices_ = 1;
};

}  // namespace shardplan
