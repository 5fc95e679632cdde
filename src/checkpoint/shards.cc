#include "checkpoint/shards.h"

#include <algorithm>

#include "common/fail.h"

namespace shardplan {

int Shards::number(const std::string& name) {
  const auto [found, is_new] = numbers_.try_emplace(name, names_.size());
  if (is_new) names_.push_back(name);
  return found->second;
}

void Shards::add(int64_t rank, File file, const Header& header) {
  Table table;
  table.reserve(header.tensors.size());
  for (const auto& [name, type, offset] : header.tensors) {
    const int tensor = number(name);
    if (const auto other = find(rank, tensor)) {
      fail(
          "both {} and {} have '{}'; give one checkpoint's file or index as the source. If they are ranks' "
          "shards, give --from, and number them from 0 or name them rank_N.safetensors",
          other->file->path().string(), file.path().string(), name);
    }
    const auto [found, is_new] = type_numbers_.try_emplace({type.dtype, type.shape}, types_.size());
    if (is_new) types_.push_back(type);
    table.push_back({tensor, found->second, offset});
  }
  std::ranges::sort(table, {}, &Entry::tensor);
  files_.push_back(std::move(file));
  ranks_[rank].push_back({&files_.back(), header.size, &*tables_.insert(std::move(table)).first});
}

std::vector<int64_t> Shards::ranks() const {
  std::vector<int64_t> ranks;
  ranks.reserve(ranks_.size());
  for (const auto& [rank, members] : ranks_) ranks.push_back(rank);
  return ranks;
}

std::optional<Shard> Shards::find(int64_t rank, int tensor) const {
  const auto members = ranks_.find(rank);
  if (members == ranks_.end()) return std::nullopt;
  for (const auto& [file, header_size, table] : members->second) {
    const auto entry = std::ranges::lower_bound(*table, tensor, {}, &Entry::tensor);
    if (entry != table->end() && entry->tensor == tensor) {
      return Shard{file, header_size + entry->offset, &types_[entry->type]};
    }
  }
  return std::nullopt;
}

std::string Shards::sample(int tensor) const {
  constexpr int64_t kSample = 1024;
  for (const auto& [rank, members] : ranks_) {
    const auto shard = find(rank, tensor);
    if (!shard) continue;
    const int64_t size = shard->type->bytes(), count = std::min(size, kSample);
    return shard->file->read(shard->offset + (size - count) / 2, count);
  }
  return "";
}

void Shards::close() {
  for (File& file : files_) file.close();
}

}  // namespace shardplan
