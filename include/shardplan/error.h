#pragma once

#include <stdexcept>

namespace shardplan {

// Bad input. The message names the cause and can be shown to a user as it is.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Valid input that could not be carried through: no plan fits, or a run met bad data.
class Failure : public Error {
 public:
  using Error::Error;
};

}  // namespace shardplan
