#include "cli/output_files.h"

#include <unistd.h>
#include <zlib.h>

#include <atomic>
#include <cerrno>
#include <cstdio>

#include "common/fail.h"

namespace shardplan::cli {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse(const fs::path& path, int cause) {
  throw Failure(fmt::format("cannot write {}: {}", path.string(), std::generic_category().message(cause)));
}

}  // namespace

OutputFiles::~OutputFiles() {
  for (const auto& [target, temporary] : temporaries_) std::remove(temporary.c_str());
}

void OutputFiles::add(const fs::path& path, std::initializer_list<std::string_view> pieces) {
  if (path.empty()) fail("the name of a file to write cannot be empty");
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error && error != std::errc::no_such_file_or_directory) refuse(path, error.value());
  // A device or a pipe is written to, never replaced.
  const bool replaces = !fs::exists(status) || fs::is_regular_file(status);
  fs::path written = path;
  if (replaces) {
    const fs::path target = fs::weakly_canonical(fs::absolute(path));
    static std::atomic<int64_t> count = 0;
    written = target.parent_path() / fmt::format(".shardplan-{}-{}.part", getpid(), count++);
    if (!temporaries_.try_emplace(target, written).second)
      fail("two of the files to write are both {}", path.string());
  }
  std::FILE* file = std::fopen(written.c_str(), "wb");
  if (file == nullptr) refuse(path, errno);
  bool ok = true;
  for (const std::string_view piece : pieces) {
    ok = ok && (piece.empty() || std::fwrite(piece.data(), 1, piece.size(), file) == piece.size());
  }
  const int cause = errno;
  if (std::fclose(file) != 0 || !ok) refuse(path, ok ? errno : cause);
}

void OutputFiles::commit() {
  for (auto file = temporaries_.begin(); file != temporaries_.end(); file = temporaries_.erase(file)) {
    if (std::rename(file->second.c_str(), file->first.c_str()) != 0) refuse(file->first, errno);
  }
}

void write_whole(const fs::path& path, std::string_view bytes) {
  OutputFiles files;
  files.add(path, {bytes});
  files.commit();
}

void require_separate(std::string_view flag, const fs::path& written, const fs::path& read,
                      std::string_view what) {
  std::error_code error;
  if (fs::equivalent(read, written, error)) fail("{} {} would overwrite {}", flag, written.string(), what);
}

std::string as_file_name(std::string_view name) {
  std::string safe;
  for (const unsigned char c : name) {
    const bool escaped = c == '/' || c == '\\' || c == '%' || c < ' ' || (c == '.' && safe.empty());
    safe += escaped ? fmt::format("%{:02X}", c) : std::string(1, static_cast<char>(c));
  }
  // File systems take 255 bytes, and the caller adds an extension. No shorter name has "%%" in it.
  constexpr size_t kLongest = 251, kKept = 200;
  if (safe.size() <= kLongest) return safe;
  size_t end = kKept;
  while (end > 0 && (safe[end] & 0xC0) == 0x80) --end;  // Not within a character of UTF-8.
  return fmt::format("{}%%{:08X}", safe.substr(0, end),
                     crc32_z(0, reinterpret_cast<const Bytef*>(name.data()), name.size()));
}

}  // namespace shardplan::cli
