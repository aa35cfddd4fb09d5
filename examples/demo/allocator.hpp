// What the demo asks of whichever allocator is loaded.
#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <string>

namespace demo {

// The file that malloc comes from.
inline std::string allocator_name() {
  Dl_info object{};
  if (dladdr(dlsym(RTLD_DEFAULT, "malloc"), &object) == 0) return "an unknown object";
  const std::string path = object.dli_fname;
  return path.substr(path.rfind('/') + 1);
}

template <class... Arguments>
void call_if_present(const char* name, Arguments... arguments) {
  if (void* function = dlsym(RTLD_DEFAULT, name)) {
    reinterpret_cast<void (*)(Arguments...)>(function)(arguments...);
  }
}

// Allocators give free pages back to the kernel by themselves, some only after seconds. This asks
// for it now.
inline void return_free_pages() {
  call_if_present("malloc_trim", size_t{0});
  call_if_present("mallctl", "arena.4096.purge", nullptr, nullptr, nullptr, size_t{0});
  call_if_present("MallocExtension_ReleaseFreeMemory");
  call_if_present("mi_collect", true);
}

}  // namespace demo
