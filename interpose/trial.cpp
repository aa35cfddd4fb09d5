// Installs the hooks, and finds out which of them work by making real calls on scratch memory.
#include "interpose/hook.hpp"
#include "interpose/sites.hpp"
#include "interpose/symbols.hpp"
#include "lib/sources.hpp"

namespace memfeed {
namespace {

// Sequentially consistent, as it is paired with Process::hooks_need_trial.
constinit std::atomic<bool> sites_are_current{false};
constinit std::atomic<bool> is_installing{false};  // found up by a child that a raw clone made then
const char* why_not_installed = nullptr;

// The layers that saw every call. brk is left out: it cannot be called behind malloc's back.
unsigned try_calls(const symbols::Functions& calls) {
  const std::size_t size = os::page_size();
  void* scratch = os::map(size);
  if (scratch == nullptr) return 0;
  const int saved = errno;
  trial_address.store(reinterpret_cast<Address>(scratch), std::memory_order_relaxed);
  unsigned sources = ~0U;
  const auto tried = [&](auto /*result*/) {
    sources &= trial_sources.exchange(0, std::memory_order_relaxed);
  };
  tried(calls.mmap(scratch, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
  tried(calls.mremap(scratch, size, size, 0));
  tried(calls.madvise(scratch, size, MADV_NORMAL));
  tried(calls.syscall(SYS_madvise, scratch, size, MADV_NORMAL));
  tried(calls.munmap(scratch, size));
  trial_address.store(~Address{0}, std::memory_order_relaxed);
  errno = saved;
  return sources;
}

}  // namespace

sources::Trial sources::start_hooks(unsigned wanted) {
  const bool wants_sites = (wanted & MEMFEED_SOURCE_SITES) != 0;
  if (wants_sites) {
    // A handler must not find its own thread's site half written, nor fork and wait for this lock.
    const os::SignalsBlocked blocked;
    const Lock lock(process.patching);
    if (!sites_are_current.exchange(true) || is_installing.load()) {
      is_installing.store(true);
      why_not_installed = sites::install();
      is_installing.store(false);
    }
  }

  symbols::set_publishing(true);
  const unsigned as_bound = try_calls({::mmap, ::munmap, ::mremap, ::madvise, ::syscall});
  const symbols::Functions* libc = symbols::of_libc();
  const bool sites_work =
      why_not_installed == nullptr &&
      ((libc != nullptr ? try_calls(*libc) : as_bound) & MEMFEED_SOURCE_SITES) != 0;
  symbols::set_publishing((wanted & MEMFEED_SOURCE_SYMBOLS) != 0 &&
                          !(sites_work && (as_bound & MEMFEED_SOURCE_SITES) != 0));

  const unsigned working =
      ((as_bound & MEMFEED_SOURCE_SYMBOLS) | (sites_work ? MEMFEED_SOURCE_SITES : 0)) & wanted;
  if (!wants_sites) return {working, "MEMFEED_SOURCES leaves out sites"};
  return {working, why_not_installed != nullptr ? why_not_installed
                                                : "libc's syscall sites are of an unknown shape"};
}

// Another patcher may have covered a site, uncovered one, or brought sites of its own.
void note_new_code(Range pages, bool is_finished) {
  if (!sites::overlaps_libc(pages)) return;
  sites_are_current.store(false);
  if (generation() == 0) return;
  process.hooks_need_trial.store(true);
  // The event sets threads to work, which must not run into code that is half written.
  if (is_finished) process.ring.publish(anything_changed);
}

}  // namespace memfeed
