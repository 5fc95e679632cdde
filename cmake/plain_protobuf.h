// tools/sanitize puts this before every file. Told of ThreadSanitizer, Protobuf adds a field to each message,
// which those that ONNX's library makes do not have.
#pragma once

#if __has_include(<absl/base/config.h>)
#include <absl/base/config.h>
#undef ABSL_HAVE_THREAD_SANITIZER
#endif
