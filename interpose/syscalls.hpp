// The one table that turns a syscall into the ranges that it changes. It never dereferences an
// argument, and runs with the vector registers unsaved.
#pragma once

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include <bit>

#include "lib/process.hpp"

#ifndef SYS_process_madvise
#define SYS_process_madvise 440  // the same on all architectures
#endif

namespace memfeed {

// Copies of memfeed in one process pass this to each other.
struct Call {
  long number;
  Address arguments[6];
};

struct HookedSyscall {
  long number;
  const char* name;
};

inline constexpr HookedSyscall hooked_syscalls[] = {
    {SYS_mmap, "mmap"},
    {SYS_munmap, "munmap"},
    {SYS_brk, "brk"},
    {SYS_mremap, "mremap"},
    {SYS_madvise, "madvise"},
    {SYS_process_madvise, "process_madvise"},
    {SYS_shmat, "shmat"},
    {SYS_shmdt, "shmdt"},
    {SYS_remap_file_pages, "remap_file_pages"},
    // These seldom change pages, but tell of other patchers and other users of userfaultfd.
    {SYS_mprotect, "mprotect"},
    {SYS_pkey_mprotect, "pkey_mprotect"},
    {SYS_ioctl, "ioctl"},
    {SYS_userfaultfd, "userfaultfd"},
};

// Null if it is not hooked.
constexpr const char* name_of_syscall(long number) {
  for (const HookedSyscall& hooked : hooked_syscalls)
    if (hooked.number == number) return hooked.name;
  return nullptr;
}

// What a call may change, whatever its result turns out to be.
struct Threats {
  Event events[2];
  Address program_break = 0;  // for brk
};

// What a successful call did.
struct Outcome {
  Range fresh;               // newly mapped addresses
  bool keeps_first = false;  // the first threat's mapping is still there
};

namespace syscalls {

inline constexpr Address remap_dont_unmap = 4;
inline constexpr Address map_exactly = MAP_FIXED | 0x100000;  // or MAP_FIXED_NOREPLACE
// A bit for each size. Elsewhere than on x86-64 they depend on the kernel, from 64 KiB to 16 GiB.
#ifdef __x86_64__
inline constexpr Address huge_page_sizes = 1 << 21 | 1 << 30;
#else
inline constexpr Address huge_page_sizes = (Address{1} << 35) - (1 << 16);
#endif
inline constexpr Address huge_page = huge_page_sizes & -huge_page_sizes;

// Advice that leaves pinned pages where they are. All other advice discards.
constexpr bool is_harmless(Address advice) {
  constexpr unsigned guard_remove = 103;
  // 0-3 are about reading ahead; 10-23 run from DONTFORK to POPULATE_WRITE; 25 is COLLAPSE.
  const auto value = static_cast<unsigned>(advice);
  return value <= 3 || (value >= 10 && value <= 23) || value == 25 || value == guard_remove;
}

inline Event span(unsigned cause, Address address, Address length, Address unit = os::page_size()) {
  const Address start = untagged(address);
  if (start >= top_of_memory || length == 0) return {};
  const bool overflows = length > top_of_memory - start;
  const bool will_fail = overflows || (start & (os::page_size() - 1)) != 0;
  const Range bytes{start, overflows ? top_of_memory : start + length};
  return {bytes.widened_to(unit), static_cast<std::uint8_t>(cause),
          will_fail ? Event::vague : std::uint8_t{0}};
}

// A file or segment of huge pages makes the kernel round its length up; only the alignment tells.
inline Event possible_huge_tail(Range range) {
  if (range.empty() || range.start % huge_page != 0) return {};
  const Address unit = std::bit_floor(huge_page_sizes & (range.start ^ (range.start - 1)));
  return {{range.end, range.widened_to(unit).end}, MEMFEED_CAUSE_MAP, Event::vague};
}

inline Event mapped_by_mmap(const Call& call, Address address) {
  const Address flags = call.arguments[3], log_size = flags >> 26 & 63;
  if ((flags & MAP_HUGETLB) == 0) return span(MEMFEED_CAUSE_MAP, address, call.arguments[1]);
  const Address unit = log_size >= 16 && log_size <= 34 ? Address{1} << log_size : huge_page;
  return span(MEMFEED_CAUSE_MAP, address, call.arguments[1], unit);
}

inline Event mapped_by_shmat(const Call& call, Address address) {
  shmid_ds segment;
  if (os::call(SYS_shmctl, call.arguments[0], IPC_STAT, &segment) == 0)
    return span(MEMFEED_CAUSE_MAP, address, segment.shm_segsz);
  return span(MEMFEED_CAUSE_MAP, address, ~Address{0});
}

inline Threats threats_of_mremap(const Call& call) {
  const auto& [address, old_size, new_size, flags, target, unused] = call.arguments;
  Event source = span(MEMFEED_CAUSE_MOVE, address, old_size);
  if ((flags & MREMAP_FIXED) != 0) return {{source, span(MEMFEED_CAUSE_MAP, target, new_size)}};
  if ((flags & remap_dont_unmap) != 0) return {{source}};
  const Address new_end = span(MEMFEED_CAUSE_MOVE, address, new_size).range.end;
  if (new_size != 0 && new_end <= source.range.end)
    return {{{{new_end, source.range.end}, MEMFEED_CAUSE_UNMAP, source.flags}}};
  source.flags = Event::vague;  // it may grow where it is
  return {{source}};
}

}  // namespace syscalls

inline Threats threats_of(const Call& call) {
  using namespace syscalls;
  const auto& [first, second, third, fourth, fifth, sixth] = call.arguments;
  switch (call.number) {
    case SYS_munmap:
      return {{span(MEMFEED_CAUSE_UNMAP, first, second)}};
    case SYS_madvise:
      return {{is_harmless(third) ? Event{} : span(MEMFEED_CAUSE_DISCARD, first, second)}};
    case SYS_mmap: {
      if ((fourth & MAP_FIXED) == 0) return {};
      const Event event = mapped_by_mmap(call, first);
      const bool of_known_pages = (fourth & (MAP_ANONYMOUS | MAP_HUGETLB)) == MAP_ANONYMOUS;
      return {{event, of_known_pages ? Event{} : possible_huge_tail(event.range)}};
    }
    case SYS_brk: {
      if (first == 0) return {};
      const auto now = static_cast<Address>(os::call(SYS_brk, 0));
      const Range lost{os::pages_of({0, std::min(first, now)}).end, os::pages_of({0, now}).end};
      return {{{lost, MEMFEED_CAUSE_UNMAP}}, now};
    }
    case SYS_mremap:
      return threats_of_mremap(call);
    case SYS_process_madvise:
      if (is_harmless(fourth)) return {};
      return {{{all_memory, MEMFEED_CAUSE_DISCARD, Event::vague}}};
    case SYS_shmat: {
      if ((third & SHM_REMAP) == 0) return {};
      const Address address = (third & SHM_RND) != 0 ? second & -os::page_size() : second;
      const Event event = mapped_by_shmat(call, address);
      return {{event, possible_huge_tail(event.range)}};
    }
    case SYS_mprotect:
    case SYS_pkey_mprotect:
      if (!process.mprotect_moves_pins.load(std::memory_order_relaxed)) return {};
      return {{{span(0, first, second).range, MEMFEED_CAUSE_DISCARD, Event::vague}}};
    case SYS_shmdt:
      return {{span(MEMFEED_CAUSE_UNMAP, first, ~Address{0})}};
    case SYS_remap_file_pages:
      return {{span(MEMFEED_CAUSE_MAP, first, second)}};
    default:
      return {};
  }
}

// `result` is the kernel's: a negative errno on failure, except that brk gives the break.
inline bool succeeded(const Call& call, long result) {
  if (call.number == SYS_brk) return static_cast<Address>(result) == call.arguments[0];
  return !os::failed(result);
}

inline Outcome outcome_of(const Call& call, const Threats& threats, Address result) {
  using namespace syscalls;
  const auto& [first, second, third, fourth, fifth, sixth] = call.arguments;
  const bool was_placed = !threats.events[0].range.empty();
  switch (call.number) {
    case SYS_mmap:
      return {was_placed ? Range{} : mapped_by_mmap(call, result).range};
    case SYS_shmat:
      return {was_placed ? Range{} : mapped_by_shmat(call, result).range};
    case SYS_brk:
      return {{os::pages_of({0, threats.program_break}).end, os::pages_of({0, result}).end}};
    case SYS_mremap: {
      const Range now = span(MEMFEED_CAUSE_MAP, result, third).range;
      if (result != untagged(first))
        return {(fourth & MREMAP_FIXED) != 0 ? Range{} : now, (fourth & remap_dont_unmap) != 0};
      const Range grown{span(MEMFEED_CAUSE_MAP, first, second).range.end, now.end};
      return {grown, !grown.empty()};
    }
    default:
      // The extent of shmdt is unknown, and the others discard.
      return {{}, call.number != SYS_munmap && call.number != SYS_remap_file_pages};
  }
}

// Whether what the call maps would merge with the ordinary memory around it.
inline bool maps_ordinary_memory(const Call& call) {
  return call.number == SYS_mmap && (call.arguments[2] & PROT_READ) != 0 &&
         (call.arguments[3] & (MAP_ANONYMOUS | MAP_SHARED)) == MAP_ANONYMOUS;
}

inline bool may_remap_huge_pages(const Call& call) {
  return call.number == SYS_mremap && call.arguments[0] % syscalls::huge_page == 0;
}

inline bool hides_from_children(const Call& call) {
  return call.number == SYS_madvise && static_cast<int>(call.arguments[2]) == MADV_DONTFORK;
}

inline bool starts_a_userfaultfd(const Call& call) {
  const auto request = static_cast<unsigned>(call.arguments[1]);
  return call.number == SYS_userfaultfd ||
         (call.number == SYS_ioctl && (request == UFFDIO_API || request == UFFDIO_REGISTER));
}

// The pages that the call makes executable; a patcher does this before and after it writes.
inline Range code_protected_by(const Call& call) {
  if (call.number != SYS_mprotect || (call.arguments[2] & PROT_EXEC) == 0) return {};
  return syscalls::span(0, call.arguments[0], call.arguments[1]).range;
}

}  // namespace memfeed
