#pragma once

#include <mpi.h>

#include <mutex>
#include <string>
#include <thread>

namespace shardplan {

// Ends all processes with one message, whatever they are doing. A process that fails tells the first, where a
// thread listens, so a run that goes well never has to stop and agree that it does.
class Alarm {
 public:
  // Every process makes one.
  Alarm();
  [[noreturn]] void raise(const std::string& message, int status);

 private:
  void listen(const std::stop_token& stop);
  [[noreturn]] void end_all(const std::string& message, int status);

  MPI_Comm line_ = MPI_COMM_NULL;
  int rank_ = 0;
  std::mutex speaking_;
  std::jthread listener_;
};

}  // namespace shardplan
