// Takes stacks from inside malloc and signal handlers.
#include "cli/agent/stacks.hpp"

#include <fcntl.h>
#include <link.h>
#include <memfeed/observe.h>
#include <pthread.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <span>
#include <utility>

#define UNW_LOCAL_ONLY
#include <libunwind.h>

namespace memfeed::cli {
namespace {

struct Code {
  uintptr_t start, end, bias;
  uint16_t file;
};

Spool* spool;

std::atomic<uint64_t> turns;  // How often `unwinder` has been taken.
bool inherited_locks;

// The thread that is unwinding, or minus one that is forking. It owns all below; libunwind has one
// lock for all threads anyway.
std::atomic<pid_t> unwinder;
std::array<Code, 1024> known_code;
size_t known_count;
constexpr size_t most_rules = 4093;
std::array<unw_word_t, most_rules> ruled;                   // Return addresses,
std::array<std::array<unw_word_t, 128>, most_rules> rules;  // and how to step out of their frames.
uintptr_t readable_page;
std::array<char, PATH_MAX> path;

// The owner may be waiting for a lock that this thread holds: ld.so's, or in fork, malloc's. So
// the wait ends if the owner does not move.
bool become_unwinder(pid_t id) {
  uint64_t since = 0, turn = turns - 1;
  for (pid_t owner = 0; !unwinder.compare_exchange_strong(owner, id); owner = 0) {
    if (const uint64_t now = turns; std::exchange(turn, now) != now) since = nanoseconds_now();
    if (nanoseconds_now() - since > (owner < 0 ? 5'000'000 : 200'000'000)) return false;
    nap(20'000);
  }
  ++turns;
  return true;
}

// A child must not inherit the locks of an unwinding thread. If it has, it takes no stacks.
void before_fork() { become_unwinder(-thread_id()); }
void in_parent() {
  pid_t mine = -thread_id();
  unwinder.compare_exchange_strong(mine, 0);
}
void in_child() { inherited_locks |= unwinder.exchange(0) > 0; }

// libunwind's own reader tries addresses on a pipe, whose descriptors the program may close and
// reuse. This call reads the word before it rejects its first argument, and changes nothing.
int read_word(unw_addr_space_t /*space*/, unw_word_t address, unw_word_t* value, int write,
              void* /*cursor*/) {
  const uintptr_t page = address & ~uintptr_t{4095};
  if (write != 0 || page == 0 || address % sizeof *value != 0) return -UNW_EINVAL;
  if (page != readable_page) {
    syscall(SYS_rt_sigprocmask, -1, page, nullptr, _NSIG / 8);
    if (errno == EFAULT) return -UNW_EINVAL;
    readable_page = page;
  }
  *value = *reinterpret_cast<const unw_word_t*>(address);
  return 0;
}

void find_path(const char* name) {
  path.fill('\0');
  if (*name == '\0') {
    syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", path.data(), path.size() - 1);
    return;
  }
  const bool relative = *name != '/' && std::strchr(name, '/') != nullptr;
  const long used = relative ? syscall(SYS_getcwd, path.data(), path.size() - 1) : 0;
  if (used > 0) path[used - 1] = '/';
  std::strncat(path.data(), name, path.size() - 1 - std::strlen(path.data()));
}

// Processes that race may list a file twice, which does no harm.
uint16_t list_file() {
  const uint32_t used = std::min<uint32_t>(spool->files_used, spool->files.size() - 1);
  for (uint32_t file = 1; file <= used; ++file) {
    if (spool->files[file].ready && spool->files[file].path == path) return file;
  }
  const uint32_t file = ++spool->files_used;
  if (file >= spool->files.size()) return 0;
  spool->files[file].path = path;
  spool->files[file].ready = true;
  return file;
}

int match_segment(dl_phdr_info* object, size_t /*size*/, void* wanted) {
  Code& code = *static_cast<Code*>(wanted);
  for (const auto& segment : std::span{object->dlpi_phdr, object->dlpi_phnum}) {
    const uintptr_t start = object->dlpi_addr + segment.p_vaddr;
    if (segment.p_type != PT_LOAD || code.start - start >= segment.p_memsz) continue;
    find_path(object->dlpi_name);
    code = {start, start + segment.p_memsz, object->dlpi_addr, list_file()};
    return 1;
  }
  return 0;
}

const Code* code_in(uintptr_t start, uintptr_t end) {
  for (const Code& code : std::span{known_code.data(), known_count}) {
    if (code.start < end && start < code.end) return &code;
  }
  return nullptr;
}

Frame locate(uintptr_t address) {
  Code code{address, 0, 0, 0};
  if (const Code* known = code_in(address, address + 1)) {
    code = *known;
  } else if (dl_iterate_phdr(match_segment, &code) != 0 && known_count < known_code.size()) {
    known_code[known_count++] = code;
  }
  return {code.file, address - code.bias};
}

// dlclose frees memory under the lock that unwinding takes, and this thread may be inside malloc.
bool library_is_closing() {
#ifdef __GLIBC__
  return _r_debug.r_state == r_debug::RT_DELETE;
#else
  return false;
#endif
}

int keep_rule(void* wanted, void* rule, size_t size, unw_word_t start, unw_word_t end) {
  const auto address = reinterpret_cast<unw_word_t>(wanted);
  if (start < address && address <= end && size <= sizeof rules[0]) {
    ruled[address % most_rules] = address;
    std::memcpy(&rules[address % most_rules], rule, size);
  }
  return 0;
}

// libunwind's own cache of rules takes two syscalls a frame. A signal's frames have no fixed rule.
int step(unw_cursor_t& cursor, unw_word_t address) {
  const size_t slot = address % most_rules;
  if (unw_is_signal_frame(&cursor) != 0) return unw_step(&cursor);
  if (ruled[slot] == address) return unw_apply_reg_state(&cursor, &rules[slot]);
  static unw_cursor_t before;
  before = cursor;
  const int result = unw_step(&cursor);
  if (ruled[slot] == 0 && unw_is_signal_frame(&cursor) == 0) {
    unw_reg_states_iterate(&before, keep_rule, reinterpret_cast<void*>(address));
  }
  return result;
}

void unwind(Event& event) {
  static unw_context_t context;  // Kept off the stack, which may be a signal's small one.
  static unw_cursor_t cursor;
  readable_page = 0;
  unw_getcontext(&context);
  if (unw_init_local(&cursor, &context) != 0) return;
  unw_word_t address = 0;
  unw_get_reg(&cursor, UNW_REG_IP, &address);
  while (event.depth < event.frames.size() && step(cursor, address) > 0) {
    unw_get_reg(&cursor, UNW_REG_IP, &address);
    // One before the return address is still in the call's line.
    if (address != 0) event.frames[event.depth++] = locate(address - 1);
  }
}

bool take_stack(Event& event) {
  if (unwinder == event.tid) return false;
  if (unwinder == -event.tid || inherited_locks) return true;
  // With signals held back, no handler can leave by longjmp, or have its calls taken for ours.
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  if (become_unwinder(event.tid)) {
    if (!library_is_closing()) unwind(event);
    if (event.cause == MEMFEED_CAUSE_UNMAP && code_in(event.start, event.end) != nullptr) {
      known_count = 0;  // Another library may take these addresses.
      ruled.fill(0);
      unw_flush_cache(unw_local_addr_space, 0, 0);
    }
    unwinder = 0;
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return true;
}

}  // namespace

TakeStack memfeed_start_stacks(Spool& shared) {
  spool = &shared;
  // libunwind 1.6 opens its pipe as it starts, on the two lowest free descriptors.
  std::array<int, 2> lowest{};
  if (pipe(lowest.data()) != 0) return nullptr;
  std::ranges::for_each(lowest, close);
  unw_get_accessors(unw_local_addr_space)->access_mem = read_word;
  std::ranges::for_each(lowest, close);
  unw_set_caching_policy(unw_local_addr_space, UNW_CACHE_GLOBAL);  // Per thread, it would malloc.
  unw_set_cache_size(unw_local_addr_space, 2048, 0);
  pthread_atfork(before_fork, in_parent, in_child);
  return take_stack;
}

}  // namespace memfeed::cli
