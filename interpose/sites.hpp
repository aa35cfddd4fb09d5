// Syscall sites: the places in libc, ld.so and the allocator that enter the kernel themselves.
#pragma once

#include <link.h>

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

// Patches one executable segment of `object`. Returns why a site could not be patched, or null.
const char* patch(Range code, const dl_phdr_info& object);

}  // namespace memfeed::sites
