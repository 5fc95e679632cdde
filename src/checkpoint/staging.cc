#include "checkpoint/staging.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/fail.h"

namespace shardplan {
namespace {

namespace fs = std::filesystem;

void check(const std::error_code& error, const fs::path& path) {
  if (error) throw Failure(fmt::format("cannot write {}: {}", path.string(), error.message()));
}

bool have_same_bytes(const File& a, const File& b) {
  constexpr int64_t kPiece = 1 << 20;
  bool same = a.size() == b.size();
  for (int64_t done = 0; same && done < a.size(); done += kPiece) {
    same = b.has(done, a.read(done, std::min(kPiece, a.size() - done)));
  }
  return same;
}

constexpr const char* kOfAllRanks = ".partial-all";
constexpr const char* kOfOneRank = ".partial-rank-";

int open_folder(const fs::path& folder) {
  return open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

void remove_staged_files(const fs::path& folder) {
  std::error_code ignored;
  for (const fs::directory_entry& stale : fs::directory_iterator(folder, ignored)) {
    if (stale.path().extension() == ".partial") fs::remove(stale, ignored);
  }
}

void remove_if_abandoned(const fs::path& folder) {
  const int lock = open_folder(folder);
  if (lock < 0) return;
  if (flock(lock, LOCK_EX | LOCK_NB) == 0) {
    remove_staged_files(folder);
    rmdir(folder.c_str());
  }
  close(lock);
}

}  // namespace

Staging::Staging(const fs::path& target, std::optional<int64_t> rank)
    : folder_(target / (rank ? kOfOneRank + std::to_string(*rank) : kOfAllRanks)) {
  std::error_code error;
  fs::create_directories(folder_, error);
  check(error, target);
  lock_ = open_folder(folder_);
  if (lock_ < 0) check({errno, std::generic_category()}, folder_);
  if (flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    close(lock_);
    throw Failure(fmt::format("another run is writing to {}", target.string()));
  }
  remove_staged_files(folder_);
  // One rank leaves the others' alone: they may run on other machines, whose locks it may not see.
  for (const fs::directory_entry& other : fs::directory_iterator(target, error)) {
    if (other.path().filename().string().starts_with(rank ? kOfAllRanks : kOfOneRank))
      remove_if_abandoned(other);
  }
}

Staging::~Staging() {
  std::error_code ignored;
  for (const fs::path& destination : destinations_) fs::remove(staged(destination), ignored);
  fs::remove(folder_, ignored);
  close(lock_);
}

fs::path Staging::staged(const fs::path& destination) const {
  return folder_ / destination.filename().replace_extension(".partial");
}

File Staging::create(const fs::path& destination, int64_t size) {
  destinations_.push_back(destination);
  return File::create(staged(destination), size);
}

void Staging::commit() {
  std::vector<fs::path> fresh;
  for (const fs::path& destination : destinations_) {
    if (!fs::exists(fs::symlink_status(destination))) {
      fresh.push_back(destination);
    } else if (!have_same_bytes(File::open(staged(destination)), File::open(destination))) {
      refuse_to_replace(destination);
    }
  }
  for (size_t moved = 0; moved < fresh.size(); ++moved) {
    // A full disk may have no room for a name, and the first ranks alone could pass for a checkpoint.
    std::error_code error, ignored;
    fs::rename(staged(fresh[moved]), fresh[moved], error);
    for (size_t i = 0; error && i < moved; ++i) fs::remove(fresh[i], ignored);
    check(error, fresh[moved]);
  }
}

void refuse_to_replace(const fs::path& path) {
  fail("{} is of another checkpoint or other layouts; remove it, or choose another target", path.string());
}

}  // namespace shardplan
