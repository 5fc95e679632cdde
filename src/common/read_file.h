#pragma once

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <memory>
#include <string>
#include <system_error>

#include "common/fail.h"

namespace shardplan {

// Reads a file piece by piece, unpacking it if it is gzipped. Throws Error naming the file and the cause.
class FileReader {
 public:
  explicit FileReader(const std::filesystem::path& path)
      : name_(path.string()), file_(gzopen(name_.c_str(), "rb"), gzclose) {
    if (!file_) refuse(std::generic_category().message(errno));
    if (std::filesystem::is_directory(path)) refuse("it is a folder");
  }

  // Appends the next piece to `text`. Returns false at the end.
  bool read_more(std::string& text) {
    // Pieces start small, so that a small file touches little memory.
    const auto piece = static_cast<unsigned>(std::clamp<int64_t>(bytes_read_, 1 << 12, 1 << 16));
    const size_t size = text.size();
    text.resize(size + piece);
    const int count = gzread(file_.get(), &text[size], piece);
    int status = Z_OK;
    gzerror(file_.get(), &status);
    if (status == Z_ERRNO) refuse(std::generic_category().message(errno));
    if (status == Z_BUF_ERROR) refuse("the gzip data is truncated");
    if (status != Z_OK) refuse("the gzip data is corrupt");
    text.resize(size + count);
    bytes_read_ += count;
    if (bytes_read_ > kAlwaysUnpacked && gzdirect(file_.get()) == 0 &&
        bytes_read_ / kMostGrowth > gzoffset(file_.get())) {
      refuse("it unpacks to over 128 MiB and over 256 times its size; unpack it first");
    }
    return count > 0;
  }

  [[noreturn]] void refuse(const std::string& cause) const { fail("cannot read {}: {}", name_, cause); }

 private:
  static constexpr int64_t kAlwaysUnpacked = int64_t{128} << 20;
  static constexpr int64_t kMostGrowth = 256;

  int64_t bytes_read_ = 0;
  std::string name_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

// All the bytes of a file, as FileReader gives them.
inline std::string read_file(const std::filesystem::path& path) {
  FileReader reader(path);
  const auto require_small = [&](uintmax_t size) {
    if (size >> 31 != 0) reader.refuse("it is above the limit of 2 GiB for a file that is read whole");
  };
  if (std::filesystem::is_regular_file(path)) require_small(std::filesystem::file_size(path));
  std::string text;
  while (reader.read_more(text)) require_small(text.size());
  return text;
}

}  // namespace shardplan
