// What every C entry point needs: errors with messages, and checks on what callers pass.
#pragma once

#include <cstring>

#include "lib/os.hpp"

namespace memfeed {

// Sets this thread's message and returns `error`.
[[gnu::cold, gnu::format(printf, 2, 3)]] int fail(int error, const char* format, ...);

// The name of a negative errno.
const char* describe(int error);

// Grows whenever any thread's message is set.
unsigned message_count();

int explain_bad_range(const char* call, const void* address, std::size_t length);
int fail_on_hole(const char* call, Range bytes);
int fail_in_child(const char* call);

inline int check_range(const char* call, const void* address, std::size_t length, Range& bytes) {
  bytes.start = untagged(reinterpret_cast<Address>(address));
  bytes.end = bytes.start + length;
  if (bytes.start != 0 && !bytes.empty() && bytes.end <= top_of_memory) return 0;
  return explain_bad_range(call, address, length);
}

int read_sized(const char* name, const void* from, void* to, std::size_t known);

// Options from a newer header are fine as long as they ask for nothing new.
template <class Options>
int read_options(const char* name, const Options* from_or_null, Options& to) {
  to = {};
  return from_or_null == nullptr ? 0 : read_sized(name, from_or_null, &to, sizeof to);
}

// Fills as much as both sides know.
template <class Sized>
int write_sized(const char* initialiser, Sized from, Sized* to) {
  if (to == nullptr || to->size < sizeof to->size)
    return fail(-EINVAL, "the result is null or has no size: start from %s", initialiser);
  from.size = to->size;
  std::memcpy(to, &from, std::min(to->size, sizeof from));
  return 0;
}

}  // namespace memfeed
