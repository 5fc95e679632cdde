#include <algorithm>
#include <array>
#include <chrono>

#include "common/fail.h"
#include "executor/mpi/alarm.h"
#include "executor/mpi/mpi_transport.h"
#include "executor/world.h"

namespace shardplan {
namespace {

// MPI's own waits spin, which takes a core from whoever is being waited for.
void sleep_until_done(MPI_Request request) {
  using namespace std::chrono_literals;
  for (auto pause = 10us;; pause = std::min(pause + 10us, 2000us)) {
    int is_done = 0;
    MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
    if (is_done != 0) return;
    std::this_thread::sleep_for(pause);
  }
}

class MpiWorld : public World {
 public:
  MpiWorld() {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host_);
  }

  bool simulates() const override { return false; }
  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void barrier() override { MPI_Barrier(MPI_COMM_WORLD); }

  void broadcast(std::string& bytes) override {
    int64_t size = std::ssize(bytes);
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Ibcast(&size, 1, MPI_INT64_T, 0, MPI_COMM_WORLD, &request);
    sleep_until_done(request);
    bytes.resize(size);
    in_pieces(size,
              [&](int64_t at, int count) { MPI_Bcast(&bytes[at], count, MPI_BYTE, 0, MPI_COMM_WORLD); });
  }

  void maximize(std::span<int64_t> values) override {
    MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_INT64_T, MPI_MAX,
                  MPI_COMM_WORLD);
  }

  double sum_on_host(double value) override {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, host_);
    return value;
  }

  void send(int to, std::span<const std::byte> bytes) override {
    in_pieces(std::ssize(bytes),
              [&](int64_t at, int count) { MPI_Send(&bytes[at], count, MPI_BYTE, to, 0, MPI_COMM_WORLD); });
  }

  void receive(int from, std::span<std::byte> bytes) override {
    in_pieces(std::ssize(bytes), [&](int64_t at, int count) {
      MPI_Recv(&bytes[at], count, MPI_BYTE, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    });
  }

  std::unique_ptr<Transport> connect(const Mesh& mesh) override {
    return mpi_transport(mesh, communicators_, message_limit);
  }

  [[noreturn]] void abort(const std::string& message, int status) override { alarm_->raise(message, status); }

  void leave() override {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    sleep_until_done(request);
    alarm_.reset();
    MPI_Finalize();
  }

 private:
  void in_pieces(int64_t size, const std::function<void(int64_t, int)>& transfer) const {
    for (int64_t at = 0; at < size; at += message_limit)
      transfer(at, static_cast<int>(std::min(message_limit, size - at)));
  }

  std::unique_ptr<Alarm> alarm_ = std::make_unique<Alarm>();
  int rank_ = 0;
  int size_ = 1;
  MPI_Comm host_ = MPI_COMM_NULL;
  Communicators communicators_;
};

// Never destroyed, since the alarm may be ringing as the process ends.
MpiWorld* world = nullptr;

// NOLINTNEXTLINE(readability-non-const-parameter): MPI fixes the signature.
void on_error(MPI_Comm*, int* code, ...) {
  std::array<char, MPI_MAX_ERROR_STRING> text = {};
  int length = 0;
  MPI_Error_string(*code, text.data(), &length);
  world->abort(fmt::format("MPI failed: {}", text.data()), 1);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] World* shardplan_start_mpi() {
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided);
  if (provided < MPI_THREAD_MULTIPLE) throw Failure("this MPI was built without support for threads");
  world = new MpiWorld();
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_create_errhandler(on_error, &handler);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
  return world;
}

}  // namespace shardplan
