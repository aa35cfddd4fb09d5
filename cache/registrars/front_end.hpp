// What the registrars share: their messages, and their copy of the caller's options.
#pragma once

#include <memfeed/cache.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>

namespace memfeed::registrars {

// Sets this thread's message to "CALL: the errno's text: REMEDY", and returns the negative errno.
inline int fail(int error, const char* call, const char* remedy) {
  char message[384];
  std::snprintf(message, sizeof message, "%s: %s: %s", call, std::strerror(error), remedy);
  return memfeed_set_error(-error, message);
}

// The caller's options, to be amended. Their size and any fields of a later header are kept as
// they are, for memfeed_cache_create to judge; it takes up to 4096 bytes.
struct OptionsCopy : memfeed_cache_options {
  explicit OptionsCopy(const memfeed_cache_options* given)
      : memfeed_cache_options MEMFEED_CACHE_OPTIONS_INIT {
    if (given == nullptr) return;
    const size_t bytes = given->size <= sizeof *this ? given->size : 0;
    std::memcpy(static_cast<void*>(this), given, std::max(bytes, sizeof size));
  }

  char later_fields[4096 - sizeof(memfeed_cache_options)]{};
};

}  // namespace memfeed::registrars
