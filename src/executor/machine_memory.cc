#include "executor/machine_memory.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>

namespace shardplan {
namespace {

namespace fs = std::filesystem;

// The number on the line that starts with `key`, or on the first line.
std::optional<int64_t> number_in(const fs::path& path, const std::string& key = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    int64_t number = 0;
    if (line.starts_with(key) && std::istringstream(line.substr(key.size())) >> number) return number;
  }
  return std::nullopt;
}

// The names that one version of control groups uses.
struct Accounting {
  const char* mount;
  const char* limit;
  const char* usage;
  std::string prefix;
};

// Cached files count as used, but make way.
int64_t left_in(const fs::path& group, const Accounting& names) {
  const std::optional<int64_t> limit = number_in(group / names.limit);
  if (!limit) return INT64_MAX;
  int64_t used = number_in(group / names.usage).value_or(0);
  for (const char* key : {"active_file ", "inactive_file "})
    used -= number_in(group / "memory.stat", names.prefix + key).value_or(0);
  return *limit - std::clamp<int64_t>(used, 0, *limit);
}

int64_t address_space_left(const fs::path& process) {
  const std::optional<int64_t> limit = number_in(process / "limits", "Max address space");
  if (!limit) return INT64_MAX;
  return std::max<int64_t>(0, *limit - number_in(process / "status", "VmSize:").value_or(0) * 1024);
}

}  // namespace

int64_t available_memory(const fs::path& root) {
  const std::optional<int64_t> kibibytes = number_in(root / "proc/meminfo", "MemAvailable:");
  int64_t available = kibibytes ? *kibibytes * 1024 : sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  available = std::min(available, address_space_left(root / "proc/self"));
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    if (!controllers.empty() && controllers != "memory") continue;
    const Accounting names =
        controllers.empty()
            ? Accounting{"sys/fs/cgroup", "memory.max", "memory.current", ""}
            : Accounting{"sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"};
    // Every group on the way down has its say. In a container, the first is its own.
    fs::path group = root / names.mount;
    available = std::min(available, left_in(group, names));
    for (const fs::path& name : fs::path(path).relative_path())
      available = std::min(available, left_in(group /= name, names));
  }
  return available;
}

}  // namespace shardplan
