// What every hook does around its call. It runs inside malloc and in signal handlers, so a memory
// call takes no lock and allocates nothing. While a call is of no interest it only reads.
#pragma once

#include "interpose/syscalls.hpp"
#include "lib/observer.hpp"
#include "lib/process.hpp"

namespace memfeed {

// Calls `function` and then restores the vector registers, which a syscall leaves alone.
// Each architecture's sites define it.
extern "C" void memfeed_call_preserving(void (*function)(void*), void* argument);

// While the layers are on trial, a hook that sees a call on this address adds its source.
// Relaxed: the same thread makes the call.
extern std::atomic<Address> trial_address;
extern std::atomic<unsigned> trial_sources;

// Defined by the trial, which has to be repeated if this is libc's code.
void note_new_code(Range pages, bool is_finished);

class Hook {
 public:
  Hook(const Call& call, unsigned source) : call_(call), threats_(threats_of(call)) {
    if (call.arguments[0] == trial_address.load(std::memory_order_relaxed)) [[unlikely]]
      trial_sources.fetch_or(source, std::memory_order_relaxed);
    // Relaxed: it matters to a fork that comes after the registration that makes this call.
    if (hides_from_children(call)) process.saw_dont_fork.store(true, std::memory_order_relaxed);
    version_ = process.filter.version();
    interesting_ = is_wanted(0, version_) || is_wanted(1, version_) || starts_a_userfaultfd(call) ||
                   may_remap_huge_pages(call);
    if (interesting_) [[unlikely]]
      memfeed_call_preserving([](void* hook) { static_cast<Hook*>(hook)->announce(); }, this);
  }

  // Most calls are these two, far from anything watched. Such a call needs no hook at all, unless
  // the filter changes while it runs; then it needs a late one.
  static bool is_unrelated(const Call& call, std::uint64_t version) {
    return (call.number == SYS_munmap || call.number == SYS_madvise) &&
           !hides_from_children(call) &&
           call.arguments[0] != trial_address.load(std::memory_order_relaxed) &&
           !process.records_mappings.load(std::memory_order_relaxed) &&
           !is_wanted(syscalls::span(0, call.arguments[0], call.arguments[1]).range, version);
  }
  struct Late {};
  Hook(const Call& call, Late /*late*/)
      : call_(call), threats_(threats_of(call)), version_(0), interesting_(true) {}

  // `result` is as the kernel gives it.
  void finish(long result) {
    // Pairs with the fence of whoever watches: they see this call's effect, or we see their entry.
    // On x86-64 a call that changes anything has run a locked instruction since.
#ifndef __x86_64__
    os::full_fence();
#endif
    succeeded_ = succeeded(call_, result);
    if (succeeded_) outcome_ = outcome_of(call_, threats_, static_cast<Address>(result));
    if (process.records_mappings.load(std::memory_order_relaxed)) [[unlikely]]
      record_mappings();
    const std::uint64_t version = process.filter.version();
    if (interesting_ || is_wanted(outcome_.fresh, version) || should_merge(version) ||
        wants_everything() ||
        (version != version_ && (is_wanted(0, version) || is_wanted(1, version))) ||
        !code_protected_by(call_).empty()) [[unlikely]]
      memfeed_call_preserving([](void* hook) { static_cast<Hook*>(hook)->conclude(); }, this);
  }

 private:
  // Relaxed: a feed that opens during a call is promised nothing about it.
  static bool wants_everything() {
    return process.watching_everything.load(std::memory_order_relaxed) != 0;
  }
  static bool is_wanted(Range range, std::uint64_t version) {
    return !range.empty() && (process.filter.place_of(range, version) != Filter::Place::apart ||
                              wants_everything() || is_observed(MEMFEED_RECORD_CHANGE));
  }
  [[nodiscard]] bool is_wanted(int threat, std::uint64_t version) const {
    return is_wanted(threats_.events[threat].range, version);
  }

  [[nodiscard]] Range mapped() const {
    return outcome_.fresh.empty() ? threats_.events[0].range : outcome_.fresh;
  }

  // Memory that is put beside armed memory on purpose, or refills a hole in it, should merge with
  // it.
  [[nodiscard]] bool should_merge(std::uint64_t version) const {
    if (!succeeded_ || !maps_ordinary_memory(call_)) return false;
    const auto [start, end] = mapped();
    const bool is_placed = (call_.arguments[3] & syscalls::map_exactly) != 0;
    if (!process.filter.may_overlap({start - 1, end + 1}, version)) return false;
    return is_placed || (process.filter.may_overlap({start - 1, start}, version) &&
                         process.filter.may_overlap({end, end + 1}, version));
  }

  // Publishing is a full fence, so whoever watches sees this record, or we then see their entry.
  void record_mappings() const {
    const bool ordinary = succeeded_ && maps_ordinary_memory(call_);
    for (const Event& event : {threats_.events[0], threats_.events[1], Event{outcome_.fresh}}) {
      if (!event.range.empty() && event.may_unmap())
        process.history.publish(
            {event.range, MEMFEED_CAUSE_MAP, ordinary ? std::uint8_t{event.flags} : Event::vague});
    }
  }

  void announce();
  void conclude();
  void publish_huge_tails() const;
  void observe(const Event& event) const;
  void publish_if_watched(const Event& event) const;

  const Call& call_;
  const Threats threats_;
  Outcome outcome_;
  Range disarmed_[2];
  std::uint64_t version_;
  bool interesting_;
  bool succeeded_ = false;
};

}  // namespace memfeed
