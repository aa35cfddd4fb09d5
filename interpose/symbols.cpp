// The symbol shim: defines libc's memory calls, and passes each to the next definition.
#undef _FILE_OFFSET_BITS  // or libc's headers rename mmap
#include "interpose/symbols.hpp"

#include <dlfcn.h>
#include <sys/uio.h>

#include <cstdarg>

#include "interpose/hook.hpp"

#ifdef __GLIBC__
#define MEMFEED_LIKE_LIBC noexcept
extern "C" void* __sbrk(intptr_t) noexcept;  // NOLINT(*-reserved-identifier): glibc's own name
#else
#define MEMFEED_LIKE_LIBC
#endif

namespace memfeed::symbols {
namespace {

// Relaxed, all of these: they guard no other memory, and an old value is still a working one.
constinit std::atomic<bool> publishing{true};

enum Symbol {
  mmap,
  munmap,
  mremap,
  madvise,
  posix_madvise,
  process_madvise,
  remap_file_pages,
  shmat,
  shmdt,
  brk,
  sbrk,
  syscall,
  symbol_count
};
constexpr const char* names[symbol_count] = {
    "mmap",  "munmap", "mremap", "madvise", "posix_madvise", "process_madvise", "remap_file_pages",
    "shmat", "shmdt",  "brk",    "sbrk",    "syscall"};

// dlsym may allocate, so a call cannot look its successor up. Until the constructor has, calls go
// to the kernel.
constinit std::atomic<void*> next[symbol_count]{};
Functions libc;

template <class Function>
Function* next_of(Symbol symbol) {
  return reinterpret_cast<Function*>(next[symbol].load(std::memory_order_relaxed));
}

[[gnu::constructor]] void find_definitions() {
  for (int symbol = 0; symbol < symbol_count; ++symbol)
    next[symbol].store(dlsym(RTLD_NEXT, names[symbol]), std::memory_order_relaxed);
  if (void* handle = dlopen("libc.so.6", RTLD_NOLOAD | RTLD_LAZY)) {
    const auto find = [&]<class Function>(Function*& function, Symbol symbol) {
      function = reinterpret_cast<Function*>(dlsym(handle, names[symbol]));
    };
    find(libc.mmap, mmap);
    find(libc.munmap, munmap);
    find(libc.mremap, mremap);
    find(libc.madvise, madvise);
    find(libc.syscall, syscall);
  }
  dlerror();  // NOLINT(concurrency-mt-unsafe): leaves the program no stale message
}

// Runs `perform`, which returns as libc does, under a hook for `call`.
template <class Perform>
long hooked(const Call& call, Perform perform) {
  if (!publishing.load(std::memory_order_relaxed)) [[likely]]
    return perform();
  Hook hook(call, MEMFEED_SOURCE_SYMBOLS);
  const long result = perform();
  hook.finish(result);  // -1 reads as a failure there too
  return result;
}

long as_libc(long result) {
  if (!os::failed(result)) return result;
  errno = static_cast<int>(-result);
  return -1;
}

using Syscall = long(long, Address, Address, Address, Address, Address, Address) noexcept;

[[maybe_unused]] long hooked_syscall(long number, Address a, Address b, Address c, Address d,
                                     Address e, Address f) noexcept {
  // The kernel looks at the low half of the number.
  return hooked({static_cast<int>(number), {a, b, c, d, e, f}}, [&] {
    auto* function = next_of<Syscall>(syscall);
    return function != nullptr ? function(number, a, b, c, d, e, f)
                               : as_libc(os::call(number, a, b, c, d, e, f));
  });
}

// NOLINTBEGIN(*-casting, *-cstyle-cast): arguments and results are words of any type
template <class Result, class... Arguments>
[[gnu::noinline, gnu::flatten]] Result chain_hooked(Arguments... arguments, Symbol symbol,
                                                    long number) {
  return (Result)hooked({number, {(Address)arguments...}}, [&] {
    if (auto* function = next_of<Result(Arguments...)>(symbol)) return (long)function(arguments...);
    return as_libc(os::call(number, arguments...));
  });
}
// NOLINTEND(*-casting, *-cstyle-cast)

// With nothing to publish, this is a jump.
template <class Result, class... Arguments>
[[gnu::always_inline]] inline Result chain(Symbol symbol, long number,
                                           Arguments... arguments) noexcept {
  auto* function = next_of<Result(Arguments...) noexcept>(symbol);
  if (function != nullptr && !publishing.load(std::memory_order_relaxed)) [[likely]]
    return function(arguments...);
  return chain_hooked<Result, Arguments...>(arguments..., symbol, number);
}

#ifdef __GLIBC__
void* move_break(intptr_t increment) {
  auto* function = next_of<void*(intptr_t)>(sbrk);
  return (function != nullptr ? function : __sbrk)(increment);
}

// `perform` returns whether the break moved.
template <class Perform>
void hook_break(Address target, Perform perform) {
  hooked({SYS_brk, {target}}, [&] { return perform() ? static_cast<long>(target) : 0; });
}
#endif

}  // namespace

const Functions* of_libc() { return libc.syscall != nullptr ? &libc : nullptr; }

void set_publishing(bool on) { publishing.store(on, std::memory_order_relaxed); }

}  // namespace memfeed::symbols

namespace shim = memfeed::symbols;
using memfeed::Address;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, cert-dcl50-cpp): libc's own
extern "C" {

MEMFEED_API void* mmap(void* address, size_t length, int protection, int flags, int file,
                       off_t offset) MEMFEED_LIKE_LIBC {
  return shim::chain<void*>(shim::mmap, SYS_mmap, address, length, protection, flags, file, offset);
}

MEMFEED_API int munmap(void* address, size_t length) MEMFEED_LIKE_LIBC {
  return shim::chain<int>(shim::munmap, SYS_munmap, address, length);
}

MEMFEED_API void* mremap(void* address, size_t old_size, size_t new_size, int flags,
                         ...) MEMFEED_LIKE_LIBC {
  va_list more;
  va_start(more, flags);
  const bool has_target = (flags & (MREMAP_FIXED | memfeed::syscalls::remap_dont_unmap)) != 0;
  void* target = has_target ? va_arg(more, void*) : nullptr;
  va_end(more);
  return shim::chain<void*>(shim::mremap, SYS_mremap, address, old_size, new_size, flags, target);
}

MEMFEED_API int madvise(void* address, size_t length, int advice) MEMFEED_LIKE_LIBC {
  return shim::chain<int>(shim::madvise, SYS_madvise, address, length, advice);
}

// It returns the error, and ignores POSIX_MADV_DONTNEED; other values go to the kernel as they are.
MEMFEED_API int posix_madvise(void* address, size_t length, int advice) MEMFEED_LIKE_LIBC {
  if (advice == POSIX_MADV_DONTNEED) return 0;
  const memfeed::Call call{
      SYS_madvise, {reinterpret_cast<Address>(address), length, static_cast<Address>(advice)}};
  return static_cast<int>(-shim::hooked(call, [&]() -> long {
    auto* function = shim::next_of<int(void*, size_t, int)>(shim::posix_madvise);
    return function != nullptr ? -function(address, length, advice)
                               : memfeed::os::call(SYS_madvise, address, length, advice);
  }));
}

MEMFEED_API ssize_t process_madvise(int process, const iovec* ranges, size_t count, int advice,
                                    unsigned flags) MEMFEED_LIKE_LIBC {
  return shim::chain<ssize_t>(shim::process_madvise, SYS_process_madvise, process, ranges, count,
                              advice, flags);
}

MEMFEED_API int remap_file_pages(void* address, size_t length, int protection, size_t page,
                                 int flags) MEMFEED_LIKE_LIBC {
  return shim::chain<int>(shim::remap_file_pages, SYS_remap_file_pages, address, length, protection,
                          page, flags);
}

MEMFEED_API void* shmat(int segment, const void* address, int flags) MEMFEED_LIKE_LIBC {
  return shim::chain<void*>(shim::shmat, SYS_shmat, segment, address, flags);
}

MEMFEED_API int shmdt(const void* address) MEMFEED_LIKE_LIBC {
  return shim::chain<int>(shim::shmdt, SYS_shmdt, address);
}

// musl has no separate mmap64, and refuses to move the break.
#ifdef __GLIBC__
MEMFEED_API void* mmap64(void* address, size_t length, int protection, int flags, int file,
                         off64_t offset) noexcept __attribute__((alias("mmap")));

MEMFEED_API void* sbrk(intptr_t increment) noexcept {
  const Address target = increment != 0 ? reinterpret_cast<Address>(__sbrk(0)) + increment : 0;
  void* result = nullptr;
  shim::hook_break(target, [&] { return (result = shim::move_break(increment)) != MAP_FAILED; });
  return result;
}

MEMFEED_API int brk(void* end) noexcept {
  int result = 0;
  shim::hook_break(reinterpret_cast<Address>(end), [&] {
    if (auto* function = shim::next_of<int(void*)>(shim::brk)) return (result = function(end)) == 0;
    const intptr_t increment = static_cast<char*>(end) - static_cast<char*>(__sbrk(0));
    return (result = __sbrk(increment) != MAP_FAILED ? 0 : -1) == 0;
  });
  return result;
}
#endif

// Elsewhere the library's own calls go through syscall().
#if defined(__x86_64__) || defined(__aarch64__)
MEMFEED_API long memfeed_syscall(long number, Address a, Address b, Address c, Address d, Address e,
                                 Address f) noexcept __asm__("syscall");

// Other numbers leave by a tail call, since clone and vfork return on a stack of their own.
long memfeed_syscall(long number, Address a, Address b, Address c, Address d, Address e,
                     Address f) noexcept {
  auto* function = shim::next_of<shim::Syscall>(shim::syscall);
  if (function == nullptr || (shim::publishing.load(std::memory_order_relaxed) &&
                              memfeed::name_of_syscall(static_cast<int>(number)) != nullptr))
    function = shim::hooked_syscall;
  return function(number, a, b, c, d, e, f);
}
#endif
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, cert-dcl50-cpp)

// Other patchers find libc's functions by dlsym, and would patch these instead and go deaf. dlsym
// passes over a version that is not the default, while calls bound to libc's version still arrive.
#if defined(__GLIBC__) && defined(__x86_64__)
#define MEMFEED_FIRST_VERSION "GLIBC_2.2.5"
#define MEMFEED_REMAP_VERSION "GLIBC_2.3.3"
#elif defined(__GLIBC__) && defined(__aarch64__)
#define MEMFEED_FIRST_VERSION "GLIBC_2.17"
#define MEMFEED_REMAP_VERSION "GLIBC_2.17"
#endif
#ifdef MEMFEED_FIRST_VERSION
asm(".irp name, mmap, mmap64, munmap, mremap, madvise, posix_madvise, shmat, shmdt, brk, sbrk, "
    "syscall\n"
    ".symver \\name, \\name@" MEMFEED_FIRST_VERSION
    "\n"
    ".endr\n"
    ".symver remap_file_pages, remap_file_pages@" MEMFEED_REMAP_VERSION
    "\n"
    ".symver process_madvise, process_madvise@GLIBC_2.36");
#endif
