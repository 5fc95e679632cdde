#include "executor/mpi/alarm.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <chrono>

namespace shardplan {
namespace {

using namespace std::chrono_literals;

constexpr auto kPause = 20ms;
// An error that all processes meet should come from the first, without a rank in front of it.
constexpr auto kHeadStart = 200ms;
// After this a process stops waiting for the first to hear it.
constexpr auto kPatience = 10s;

std::string from_rank(int rank, const std::string& message) {
  return fmt::format("rank {}: {}", rank, message);
}

}  // namespace

Alarm::Alarm() {
  MPI_Comm_dup(MPI_COMM_WORLD, &line_);
  MPI_Comm_rank(line_, &rank_);
  if (rank_ == 0) listener_ = std::jthread([this](const std::stop_token& stop) { listen(stop); });
}

// The tag is the exit status.
void Alarm::raise(const std::string& message, int status) {
  if (rank_ == 0) end_all(message, status);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Isend(message.data(), static_cast<int>(message.size()), MPI_CHAR, 0, status, line_, &request);
  for (auto waited = 0ms; waited < kPatience; waited += kPause) {
    int is_sent = 0;
    MPI_Test(&request, &is_sent, MPI_STATUS_IGNORE);
    std::this_thread::sleep_for(kPause);
  }
  end_all(from_rank(rank_, message), status);
}

void Alarm::listen(const std::stop_token& stop) {
  for (; !stop.stop_requested(); std::this_thread::sleep_for(kPause)) {
    int has_arrived = 0, size = 0;
    MPI_Status envelope;
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, line_, &has_arrived, &envelope);
    if (has_arrived == 0) continue;
    MPI_Get_count(&envelope, MPI_CHAR, &size);
    std::string message(size, ' ');
    MPI_Recv(message.data(), size, MPI_CHAR, envelope.MPI_SOURCE, envelope.MPI_TAG, line_, MPI_STATUS_IGNORE);
    std::this_thread::sleep_for(kHeadStart);
    end_all(from_rank(envelope.MPI_SOURCE, message), envelope.MPI_TAG);
  }
}

void Alarm::end_all(const std::string& message, int status) {
  speaking_.lock();
  std::fprintf(stderr, "shardplan: %s\n", message.c_str());
  // Open MPI would add a page about MPI_Abort. Turning its notices off any sooner would hide its own errors.
  if (void* is_quiet = dlsym(RTLD_DEFAULT, "orte_execute_quiet")) *static_cast<bool*>(is_quiet) = true;
  MPI_Abort(MPI_COMM_WORLD, status);
  std::_Exit(status);
}

}  // namespace shardplan
