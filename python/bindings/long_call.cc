#include "long_call.h"

#include <nanobind/nanobind.h>
#include <pthread.h>

#include <csignal>
#include <thread>

#include "common/interruption.h"

namespace shardplan::python {
namespace {

namespace nb = nanobind;

std::atomic<bool> pressed = false;  // Stops the main thread's call,
std::atomic<bool> exiting = false;  // and this those of the others.
int other_calls = 0;                // Guarded by the GIL.
pthread_t main_thread;

// While it lives, Ctrl-C sets `pressed` on its way to Python's handler.
class Listener {
 public:
  Listener() {
    pressed = false;
    sigaction(SIGINT, nullptr, &before_);
    const auto handler = before_.sa_handler;
    if ((before_.sa_flags & SA_SIGINFO) != 0 || handler == SIG_DFL || handler == SIG_IGN || handler == hear)
      return;
    passed_to_ = handler;
    struct sigaction ours = before_;
    ours.sa_handler = hear;
    sigaction(SIGINT, &ours, nullptr);
  }
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener() { sigaction(SIGINT, &before_, nullptr); }

 private:
  static void hear(int signal) {
    passed_to_(signal);
    pressed = true;
  }

  static inline void (*passed_to_)(int);
  struct sigaction before_;
};

// Returns whether the work came to its end.
bool attempt(const std::function<void(const std::atomic<bool>&)>& work, const std::atomic<bool>& stop) {
  const nb::gil_scoped_release released;
  const Interruptible scope(&stop);
  try {
    work(stop);
    return true;
  } catch (const nb::python_error&) {
    throw;
  } catch (const std::exception&) {
    if (!stop) throw;
    return false;
  }
}

// A daemon thread must not be at work, or take the GIL back, as the interpreter and the libraries close.
void end_other_calls() {
  exiting = true;
  while (other_calls > 0) {
    const nb::gil_scoped_release released;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

struct Counted {
  Counted() { ++other_calls; }
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;
  ~Counted() { --other_calls; }
};

}  // namespace

void long_call(const std::function<void(const std::atomic<bool>&)>& work) {
  if (pthread_self() != main_thread) {
    const Counted counted;
    if (!exiting && attempt(work, exiting)) return;
    PyErr_SetNone(PyExc_SystemExit);
    throw nb::python_error();
  }
  while (PyErr_CheckSignals() == 0) {
    const Listener listener;
    if (attempt(work, pressed)) return;
  }
  throw nb::python_error();
}

void prepare_long_calls() {
  main_thread = nb::cast<pthread_t>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  pthread_atfork(nullptr, nullptr, [] {
    main_thread = pthread_self();
    other_calls = 0;
  });
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(end_other_calls));
}

}  // namespace shardplan::python
