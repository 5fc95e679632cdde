// Turns the safetensors files of one set of layouts into those of another. See docs/reshard.md.
#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace shardplan {

struct Plan;
struct LayoutRules;

// How the tensors of a checkpoint are spread over ranks. Cheap to copy.
using CheckpointLayouts = std::shared_ptr<const LayoutRules>;

// From a plan file, a MindSpore strategy file or a JSON list of layouts.
CheckpointLayouts read_checkpoint_layouts(const std::filesystem::path& file);
CheckpointLayouts parse_checkpoint_layouts(std::string_view bytes);
// Those in which the plan stores parameters and optimizer state.
CheckpointLayouts checkpoint_layouts(const Plan& plan);

// What the layouts call a tensor of the checkpoint. Each star in `saved` matches any text, which takes the
// place of the same star in `in_layouts`. The files keep the saved name.
struct TensorAlias {
  std::string saved;
  std::string in_layouts;
};

struct ReshardOptions {
  // Without it, the source is as its own files say, or else unsharded.
  CheckpointLayouts from;
  // Without it, the target is unsharded.
  CheckpointLayouts to;
  // Make this rank's file alone.
  std::optional<int64_t> rank;
  // Names in the layouts may start with this, though the checkpoint's do not.
  std::string prefix;
  // The last that matches a name wins.
  std::vector<TensorAlias> aliases;
  // Called often, on the caller's thread. If it throws, the run is undone.
  std::function<void(int64_t done, int64_t total)> progress;
  // Once this is set, the run is undone and throws Failure.
  const std::atomic<bool>* stop = nullptr;
};

struct Resharded {
  std::vector<std::filesystem::path> files;
  int64_t source_ranks = 0;
  int64_t target_ranks = 0;
  int64_t tensors = 0;
  int64_t bytes = 0;  // Of all those files.
  // The tensors that the target's layouts do not name. Each rank gets them whole.
  std::vector<std::string> unnamed;
  std::vector<std::string> warnings;
};

// The source is a folder or one file. Throws Error on bad input, before anything is written, and Failure if
// writing fails. No file is ever replaced.
Resharded reshard(const std::filesystem::path& source, const std::filesystem::path& target,
                  const ReshardOptions& options = {});

}  // namespace shardplan
