#pragma once

#include <atomic>
#include <functional>

namespace shardplan::python {

// Does the work without the GIL. On the main thread Ctrl-C sets `stop`, which also interrupts the work, and
// Python's handler then raises KeyboardInterrupt. If a handler raises nothing, the work starts again.
void long_call(const std::function<void(const std::atomic<bool>& stop)>& work);

// Once, as the module loads.
void prepare_long_calls();

}  // namespace shardplan::python
