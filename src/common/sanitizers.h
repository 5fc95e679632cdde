// Which sanitizer this build has, if any. GCC and Clang say so in different ways.
#pragma once

#ifdef __has_feature
#define SHARDPLAN_HAS_FEATURE(name) __has_feature(name)
#else
#define SHARDPLAN_HAS_FEATURE(name) 0
#endif

namespace shardplan {

#if defined(__SANITIZE_ADDRESS__) || SHARDPLAN_HAS_FEATURE(address_sanitizer)
inline constexpr bool kAddressSanitizer = true;
#else
inline constexpr bool kAddressSanitizer = false;
#endif

#if defined(__SANITIZE_THREAD__) || SHARDPLAN_HAS_FEATURE(thread_sanitizer)
inline constexpr bool kThreadSanitizer = true;
#else
inline constexpr bool kThreadSanitizer = false;
#endif

// Either one reserves terabytes of address space, and multiplies the memory and time that a program takes.
inline constexpr bool kSanitized = kAddressSanitizer || kThreadSanitizer;

}  // namespace shardplan
