#pragma once

#include <zlib.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <memory>
#include <string>
#include <system_error>

#include "common/fail.h"

namespace shardplan {

// The bytes of a file, unpacked if it is gzipped. Throws Error naming the file and the cause.
inline std::string read_file(const std::filesystem::path& path) {
  const auto refuse = [&](const std::string& cause) { fail("cannot read {}: {}", path.string(), cause); };
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) refuse(std::generic_category().message(errno));

  std::string text;
  std::array<char, 1 << 16> block;
  for (int count = 0; (count = gzread(file.get(), block.data(), block.size())) > 0;) {
    text.append(block.data(), count);
  }
  const int cause = errno;
  int status = Z_OK;
  gzerror(file.get(), &status);
  if (status == Z_ERRNO) refuse(cause == EISDIR ? "it is a folder" : std::generic_category().message(cause));
  if (status == Z_BUF_ERROR) refuse("the gzip data is truncated");
  if (status != Z_OK) refuse("the gzip data is corrupt");
  return text;
}

}  // namespace shardplan
