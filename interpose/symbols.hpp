// The symbol shim, as the trial needs it. The static library has none.
#pragma once

#include <sys/mman.h>

#include <cstddef>

namespace memfeed::symbols {

// The calls that are tried.
struct Functions {
  void* (*mmap)(void*, std::size_t, int, int, int, off_t);
  int (*munmap)(void*, std::size_t);
  void* (*mremap)(void*, std::size_t, std::size_t, int, ...);
  int (*madvise)(void*, std::size_t, int);
  long (*syscall)(long, ...);
};

// libc's own definitions, where they can be told from the ones that the program binds to.
const Functions* of_libc();

// When every call reaches a site, the shim would only repeat the site's work.
void set_publishing(bool on);

}  // namespace memfeed::symbols
