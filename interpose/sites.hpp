// Syscall sites: the places in libc, ld.so and the allocator that enter the kernel themselves.
#pragma once

#include "interpose/syscalls.hpp"

namespace memfeed::sites {

// Patches the objects that are loaded now; may be repeated. Returns why it could not, or null.
const char* install();

// Signal-safe.
bool overlaps_libc(Range code);

// What a patched site calls in place of the kernel. The process has one root; a later copy of
// memfeed puts its handler there, and calls the one that it found.
using Handler = long (*)(const Call*);
using Root = std::atomic<Handler>;
Root& root();
void join(Root& other_root);

// Each architecture defines this. It patches one executable segment, and returns why a site could
// not be patched, or null.
const char* patch(Range code);

// For the architectures: zeroed, writable memory within `reach` of all of `code`; empty on failure.
Range map_near(Range code, std::size_t size, Address reach);
bool is_only_thread();

}  // namespace memfeed::sites
