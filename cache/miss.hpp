// Registering. Needs the domain's lock, and lets go of it meanwhile.
#pragma once

#include "cache/cache.hpp"

namespace memfeed {

struct Request {
  const char* call;
  Range bytes, pages;
  unsigned access;
};

// Checks the arguments of a call that registers. Needs no lock.
int make_request(const char* call, const Cache* cache, const void* address, std::size_t length,
                 unsigned access, Request& request);

enum class Purpose {
  cache,
  once,
  keep,
};

// Registers the request, or more. A region for the cache is in the index afterwards, or is dead if
// it cannot be cached; the caller takes its hold and then files it.
int register_region(Cache& cache, const Request& request, Purpose purpose, Region*& out);

}  // namespace memfeed
