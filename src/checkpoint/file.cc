#include "checkpoint/file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "common/fail.h"

namespace shardplan {

File::File(std::filesystem::path path, int flags)
    : path_(std::move(path)),
      writes_((flags & O_WRONLY) != 0),
      // Opening a pipe would otherwise wait for a writer.
      descriptor_(::open(path_.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666)) {
  if (descriptor_ < 0) refuse(errno);
}

File File::open(std::filesystem::path path) {
  File file(std::move(path), O_RDONLY);
  struct stat status {};
  if (fstat(file.descriptor_, &status) != 0) file.refuse(errno);
  if (!S_ISREG(status.st_mode)) fail("cannot read {}: it is not a file", file.path_.string());
  file.size_ = status.st_size;
  file.close_unless_kept();
  return file;
}

File File::create(std::filesystem::path path, int64_t size) {
  File file(std::move(path), O_WRONLY | O_CREAT | O_EXCL);
  file.size_ = size;
  if (fallocate(file.descriptor_, 0, 0, size) != 0 && errno != EOPNOTSUPP) file.refuse(errno);
  file.close_unless_kept();
  return file;
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)),
      writes_(other.writes_),
      descriptor_(std::exchange(other.descriptor_, -1)),
      size_(other.size_) {}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

// A new descriptor is the lowest free one, so it tells how many are in use.
void File::close_unless_kept() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  if (descriptor_ >= limit.rlim_cur / 2) close();
}

void File::close() {
  if (descriptor_ >= 0 && ::close(std::exchange(descriptor_, -1)) != 0) refuse(errno);
}

void File::refuse(int cause) const {
  const std::string why = std::generic_category().message(cause);
  if (writes_) throw Failure(fmt::format("cannot write {}: {}", path_.string(), why));
  fail("cannot read {}: {}", path_.string(), why);
}

void File::read(int64_t offset, std::span<char> bytes) const {
  if (descriptor_ < 0) return File(path_, O_RDONLY).read(offset, bytes);
  while (!bytes.empty()) {
    const ssize_t count = pread(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) refuse(errno);
    if (count == 0) throw Failure(fmt::format("{} shrank while it was being read", path_.string()));
    bytes = bytes.subspan(count);
    offset += count;
  }
}

std::string File::read(int64_t offset, int64_t count) const {
  std::string bytes(count, '\0');
  read(offset, bytes);
  return bytes;
}

bool File::has(int64_t offset, std::span<const char> bytes) const {
  std::array<char, 1 << 16> piece;
  for (size_t done = 0; done < bytes.size(); done += piece.size()) {
    const size_t count = std::min(piece.size(), bytes.size() - done);
    read(offset + static_cast<int64_t>(done), {piece.data(), count});
    if (std::memcmp(piece.data(), &bytes[done], count) != 0) return false;
  }
  return true;
}

void File::write(int64_t offset, std::span<const char> bytes) const {
  if (descriptor_ < 0) {
    File opened(path_, O_WRONLY);
    opened.write(offset, bytes);
    return opened.close();
  }
  while (!bytes.empty()) {
    const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) refuse(errno);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

}  // namespace shardplan
