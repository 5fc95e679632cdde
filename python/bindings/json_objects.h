#pragma once

#include "bindings.h"
#include "common/json.h"

namespace shardplan::python {

// What json.loads would give, without the time to write and read the text.
nb::object object_from(const Json& json);

}  // namespace shardplan::python
