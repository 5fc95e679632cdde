#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace shardplan::cli {

// Files that appear whole and together, or not at all.
class OutputFiles {
 public:
  OutputFiles() = default;
  OutputFiles(const OutputFiles&) = delete;
  OutputFiles& operator=(const OutputFiles&) = delete;
  ~OutputFiles();

  // Writes the pieces to a temporary file beside `path`. Throws Failure naming the cause.
  void add(const std::filesystem::path& path, std::initializer_list<std::string_view> pieces);
  void commit();

 private:
  std::map<std::filesystem::path, std::filesystem::path> temporaries_;  // By target.
};

// One such file.
void write_whole(const std::filesystem::path& path, std::string_view bytes);

// Throws Error if the file that `flag` names is one that is read, which `what` describes.
void require_separate(std::string_view flag, const std::filesystem::path& written,
                      const std::filesystem::path& read, std::string_view what);

// A name of a user's choosing as one component of a path. Slashes and the like become %2F, and a name
// too long for a file is cut and ends in its checksum.
std::string as_file_name(std::string_view name);

}  // namespace shardplan::cli
