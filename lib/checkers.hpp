// The tools that a program may be checked under, known by symbols that are null without them.
#pragma once

extern "C" {
[[gnu::weak]] void __tsan_acquire(void*);
[[gnu::weak]] void __tsan_release(void*);
[[gnu::weak]] void _vgnU_freeres(int);
}

namespace memfeed {

inline bool is_under_valgrind() { return _vgnU_freeres != nullptr; }

// In memfeed's own instrumented builds it sees the real order, and must not be told another.
inline bool is_hidden_from_thread_sanitizer() {
#if defined(__SANITIZE_THREAD__)
  return false;
#elif defined(__has_feature)
  return !__has_feature(thread_sanitizer) && __tsan_acquire != nullptr;
#else
  return __tsan_acquire != nullptr;
#endif
}

// ThreadSanitizer cannot see what orders a key's registration, uses and deregistration, and would
// report them as races. This tells it that all who come here do so in turn.
inline void tell_thread_sanitizer() {
  static char turns;
  if (!is_hidden_from_thread_sanitizer()) [[likely]]
    return;
  __tsan_acquire(&turns);
  __tsan_release(&turns);
}

}  // namespace memfeed
