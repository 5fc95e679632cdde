#pragma once

#include <cstdint>
#include <filesystem>

namespace shardplan {

// The bytes that this process can still get without swapping or being killed: the least that the machine, its
// control groups and its address space have left. It reads /proc and /sys under `root`.
int64_t available_memory(const std::filesystem::path& root = "/");

}  // namespace shardplan
