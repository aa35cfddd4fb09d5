// MVAPICH2 and NCCL open libibverbs and ask its handle for functions, which a preload does not
// affect. They would get a stand-in all the same, from the PLT call inside ibv_reg_mr, and hand it
// to the real ibv_dereg_mr. So these two calls answer with the preload's functions.
//
// Allocators and sanitizers call dlsym before they can serve libc, so the path for other names
// calls no library. It ends in a jump, since glibc takes the scope from the return address.
#include "adapters/verbs/dlsym.hpp"

#include <dlfcn.h>
#include <link.h>
#include <memfeed/base.h>

#include <cstdint>

#include "adapters/verbs/next.hpp"

namespace memfeed::verbs {
namespace {

// What is left of `text` after `prefix`, or null if it does not begin so.
const char* after(const char* prefix, const char* text) {
  for (; *prefix != '\0'; ++prefix, ++text) {
    if (*prefix != *text) return nullptr;
  }
  return text;
}

template <class Entry>
const Entry* dynamic_table(const link_map& object, ElfW(Sxword) tag) {
  const ElfW(Dyn)* entry = object.l_ld;
  while (entry->d_tag != DT_NULL && entry->d_tag != tag) ++entry;
  // The loader relocates these addresses, except in the vDSO.
  if (entry->d_tag == DT_NULL || entry->d_un.d_ptr < object.l_addr) return nullptr;
  return reinterpret_cast<const Entry*>(entry->d_un.d_ptr);
}

// Looks a function up in one object's GNU hash table.
void* defined_in(const link_map& object, const char* name) {
  const auto* table = dynamic_table<uint32_t>(object, DT_GNU_HASH);
  if (table == nullptr) return nullptr;
  const auto* symbols = dynamic_table<ElfW(Sym)>(object, DT_SYMTAB);
  const auto* strings = dynamic_table<char>(object, DT_STRTAB);
  const uint32_t bucket_count = table[0];
  const uint32_t first_hashed = table[1];
  const uint32_t* buckets = table + 4 + table[2] * sizeof(ElfW(Addr)) / sizeof(uint32_t);
  const uint32_t* chains = buckets + bucket_count;

  uint32_t hash = 5381;
  for (const char* letter = name; *letter != '\0'; ++letter) hash = hash * 33 + uint8_t(*letter);
  for (uint32_t index = buckets[hash % bucket_count]; index != 0; ++index) {
    const char* rest = after(name, strings + symbols[index].st_name);
    if (rest != nullptr && *rest == '\0' && symbols[index].st_shndx != SHN_UNDEF) {
      return reinterpret_cast<void*>(object.l_addr + symbols[index].st_value);
    }
    if ((chains[index - first_hashed] & 1U) != 0) break;
  }
  return nullptr;
}

const link_map& this_object() {
  const link_map* object = _r_debug.r_map;
  while (object->l_ld != _DYNAMIC) object = object->l_next;
  return *object;
}

// What dlsym(RTLD_NEXT) would give.
template <auto& Function>
[[gnu::noinline]] auto* following(const char* name) {
  static constinit std::atomic<void*> known;  // Relaxed, as in next().
  void* address = known.load(std::memory_order_relaxed);
  if (address == nullptr) {
    for (const link_map* object = &this_object(); address == nullptr;) {
      object = object->l_next;
      address = defined_in(*object, name);
    }
    known.store(address, std::memory_order_relaxed);
  }
  return reinterpret_cast<decltype(&Function)>(address);
}

bool may_be_ours(const void* handle, const char* name) {
  return handle != RTLD_DEFAULT && handle != RTLD_NEXT && after("ibv_", name) != nullptr;
}

const void* object_at(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) != 0 ? info.dli_fbase : nullptr;
}

[[gnu::noinline]] void* redirect(void* found, const char* name, const void* caller) {
  void* ours = found != nullptr ? defined_in(this_object(), name) : nullptr;
  if (ours == nullptr || object_at(caller) == object_at(ours)) return found;
  // A preload that this one calls is looking for the end of the chain.
  const bool chained = object_at(caller) == object_at(find_next(name));
  return !chained && found == find_original(name) ? ours : found;
}

}  // namespace

bool object_exports(const void* address, const char* name) {
  Dl_info info{};
  void* object = nullptr;
  return dladdr1(address, &info, &object, RTLD_DL_LINKMAP) != 0 &&
         defined_in(*static_cast<link_map*>(object), name) != nullptr;
}

}  // namespace memfeed::verbs

using namespace memfeed::verbs;  // NOLINT(google-build-using-namespace): C names are global.

extern "C" {

MEMFEED_API void* dlsym(void* handle, const char* name) noexcept {
  auto* real = following<dlsym>("dlsym");
  if (!may_be_ours(handle, name)) return real(handle, name);
  return redirect(real(handle, name), name, __builtin_return_address(0));
}

MEMFEED_API void* dlvsym(void* handle, const char* name, const char* version) noexcept {
  auto* real = following<dlvsym>("dlvsym");
  if (!may_be_ours(handle, name)) return real(handle, name, version);
  return redirect(real(handle, name, version), name, __builtin_return_address(0));
}

}  // extern "C"
