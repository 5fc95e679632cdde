#pragma once

#include <mpi.h>

#include <map>

#include "executor/transport.h"

namespace shardplan {

// Sub-communicators, each made by its members when they first ask for it, and kept until MPI ends.
class Communicators {
 public:
  MPI_Comm of(const std::vector<int>& processes);

 private:
  std::map<std::vector<int>, MPI_Comm> known_;
};

// The transport of a process that holds one device. No call carries more than `limit` bytes.
std::unique_ptr<Transport> mpi_transport(const Mesh& mesh, Communicators& communicators, int64_t limit);

}  // namespace shardplan
