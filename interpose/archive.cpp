// What the archive has in place of the shared library's shim and link flags.
#include <dlfcn.h>
#include <link.h>

#include "interpose/symbols.hpp"

#ifdef __GLIBC__
// Before glibc 2.34 these are in libdl, which a program that unloads nothing may lack.
#pragma weak dladdr1
#pragma weak dlsym

// Patched sites jump into the library that embeds this for good. musl unloads nothing anyway.
[[gnu::constructor]] static void stay_loaded() {
  Dl_info symbol;
  void* object = nullptr;
  if (dladdr1 == nullptr || dlsym == nullptr ||
      dladdr1(reinterpret_cast<void*>(stay_loaded), &symbol, &object, RTLD_DL_LINKMAP) == 0)
    return;
  const char* path = static_cast<link_map*>(object)->l_name;
  if (*path == '\0') return;
  // By name, since the linker warns of any mention of dlopen in a static executable.
  if (auto* open = reinterpret_cast<decltype(&dlopen)>(dlsym(RTLD_DEFAULT, "dlopen")))
    open(path, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}
#endif

// In a static link, the shim's definitions would clash with those of libc or the allocator.
namespace memfeed::symbols {

const Functions* of_libc() { return nullptr; }
void set_publishing(bool /*on*/) {}

}  // namespace memfeed::symbols
