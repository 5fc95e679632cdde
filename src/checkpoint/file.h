#pragma once

#include <filesystem>
#include <span>
#include <string>

namespace shardplan {

// A file that threads read or write at any offset. A checkpoint may have more files than a process may open,
// so only so many are kept open, and the rest are opened for each access.
class File {
 public:
  static File open(std::filesystem::path path);
  // A new file, with its space set aside.
  static File create(std::filesystem::path path, int64_t size);
  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  int64_t size() const { return size_; }

  void read(int64_t offset, std::span<char> bytes) const;
  std::string read(int64_t offset, int64_t count) const;
  bool has(int64_t offset, std::span<const char> bytes) const;
  void write(int64_t offset, std::span<const char> bytes) const;
  // Some file systems only say here that a write failed.
  void close();

 private:
  File(std::filesystem::path path, int flags);
  void close_unless_kept();
  [[noreturn]] void refuse(int cause) const;

  std::filesystem::path path_;
  bool writes_;
  int descriptor_;
  int64_t size_ = 0;
};

}  // namespace shardplan
