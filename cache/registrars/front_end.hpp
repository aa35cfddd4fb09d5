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

// Options from a later header are understood as long as their new fields are unset.
inline int copy_options(const memfeed_cache_options* given, memfeed_cache_options& copy) {
  copy = MEMFEED_CACHE_OPTIONS_INIT;
  if (given == nullptr) return 0;
  if (given->size < sizeof copy || given->size > 4096) {
    return memfeed_set_error(-EINVAL, "bad options size: start from MEMFEED_CACHE_OPTIONS_INIT");
  }
  const auto* bytes = reinterpret_cast<const char*>(given);
  if (std::any_of(bytes + sizeof copy, bytes + given->size, [](char byte) { return byte != 0; })) {
    return memfeed_set_error(-EINVAL, "the options set a field that needs a later memfeed");
  }
  copy = *given;
  copy.size = sizeof copy;
  return 0;
}

}  // namespace memfeed::registrars
