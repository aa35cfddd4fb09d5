// A subscriber that hands the events of its watched pages to the program.
#include <memfeed/feed.h>
#include <sys/eventfd.h>

#include "lib/abi.hpp"
#include "lib/coverage.hpp"
#include "lib/page_map.hpp"
#include "lib/unread.hpp"

using namespace memfeed;

static_assert(sizeof(memfeed_event) == 32);

namespace {

// A watched page points to one of these.
struct alignas(2) Mark {};
Mark watched;
Mark announced;  // a hook has said that it is about to unmap the page

using Watches = PageMap<Mark>;

// Events that have passed the watches and wait to be read.
class Queue {
 public:
  [[nodiscard]] bool empty() const { return first_ == end_; }

  void push(const memfeed_event& event) {
    memfeed_event* last = empty() ? nullptr : &events_[(end_ - 1) % capacity];
    if (last != nullptr && last->start == event.start && last->end == event.end &&
        last->cause == event.cause) {
      last->flags |= event.flags;  // the two sides of one call
    } else if (last != nullptr && end_ - first_ == capacity) {
      const Range both = Range{last->start, last->end}.hull({event.start, event.end});
      *last = {both.start, both.end, MEMFEED_CAUSE_UNKNOWN, 0, 0};
    } else {
      events_[end_++ % capacity] = event;
    }
  }

  int pop(memfeed_event* events, std::size_t most) {
    const std::size_t count = std::min(most, end_ - first_);
    for (std::size_t index = 0; index < count; ++index)
      events[index] = events_[first_++ % capacity];
    if (empty()) first_ = end_ = 0;  // so that only the pages that are needed are ever touched
    return static_cast<int>(count);
  }

 private:
  static constexpr std::size_t capacity = 16384;
  std::size_t first_ = 0, end_ = 0;
  memfeed_event events_[capacity];
};

}  // namespace

struct memfeed_feed {
  unsigned generation = 0;
  memfeed_options options{};
  std::atomic<bool> closing{false};

  Mutex mutex;                        // guards the rest
  std::atomic<Position> position{0};  // relaxed: outside the lock it is only a hint
  Watches watches;
  os::Descriptor signal;
  bool signalled = false;
  bool has_thread = false;
  pthread_t thread{};
  Queue queue;

  [[nodiscard]] bool watches_everything() const {
    return (options.flags & MEMFEED_WATCH_EVERYTHING) != 0;
  }

  bool mark(Range pages, Mark* mark) {
    if (!watches.reserve()) return false;
    watches.assign(pages, mark);
    return true;
  }

  template <class Visit>
  void for_each_watch(Range pages, Visit visit) {
    for (Watches::Block run; (run = watches.first_run(pages)).value != nullptr;) {
      pages.start = run.pages.end;
      visit(run.pages, run.value);
    }
  }

  void report(Range pages, unsigned cause, unsigned flags) {
    queue.push({pages.start, pages.end, cause, flags, 0});
  }

  // After anything that may have unmapped: each watch ends, or is made good again. An unmap's last
  // event can come after another thread has mapped and watched the address; that watch stays.
  void review_watches(const Event& event) {
    const bool is_late_proof = event.is(Event::unhooked) || event.cause == MEMFEED_CAUSE_MAP;
    bool all_end = event.is(Event::ends);
    for_each_watch(event.range, [&](Range pages, const Mark* was) {
      const bool is_gone = event.is(Event::ends) && (was == &announced || is_late_proof);
      const bool stays = !is_gone && cover(pages) == 0;
      all_end &= !stays;
      mark(pages, stays ? &watched : &announced);
    });
    report(event.range, event.cause, all_end ? MEMFEED_EVENT_ENDS_WATCH : 0);
    for_each_watch(event.range, [&](Range pages, const Mark* now) {
      if (now == &watched) return;
      if (!all_end) report(pages, event.cause, MEMFEED_EVENT_ENDS_WATCH);
      mark(pages, nullptr);
    });
  }

  void apply(const Event& event) {
    if (watches.first(event.range) == nullptr && !watches_everything()) return;
    if (event.may_unmap()) {
      for_each_watch(event.range, [&](Range pages, const Mark* was) {
        if (event.is(Event::before)) mark(pages, &announced);
        if (event.is(Event::unhooked) && was == &watched) note_unhooked_unmap();
      });
      // An unhooked move is followed by an unmap, unless its source stays.
      if (event.is(Event::ends) || !event.is(Event::before | Event::unhooked))
        return review_watches(event);
    }
    report(event.range, event.cause, 0);
  }

  void follow_ring() {
    const Position from = position.load(std::memory_order_relaxed);
    if (from == process.ring.head()) return;
    update_coverage();
    position.store(process.ring.read(from, [&](const Event& event) { apply(event); }),
                   std::memory_order_relaxed);
  }

  void update_signal() {
    if (signal.number() < 0 || signalled != queue.empty() || !signal.is_still_ours()) return;
    signalled = !signalled;
    eventfd_t count = 1;
    os::call(signalled ? SYS_write : SYS_read, signal.number(), &count, sizeof count);
  }

  int take(memfeed_event* events, std::size_t capacity) {
    const Lock lock(mutex);
    follow_ring();
    const int count = queue.pop(events, capacity);
    update_signal();
    return count;
  }

  // Hooks only wake a futex, so a thread turns that into the callback or the descriptor's signal.
  static void* relay(void* argument) {
    auto& feed = *static_cast<memfeed_feed*>(argument);
    memfeed_event events[64];
    const std::size_t capacity = feed.options.callback != nullptr ? std::size(events) : 0;
    while (!feed.closing.load()) {
      // Watch and unwatch also move events to the queue, so the feed's position will not do.
      const Position seen = process.ring.head();
      if (const int count = feed.take(events, capacity)) {
        feed.options.callback(feed.options.context, events, static_cast<std::size_t>(count));
      } else {
        process.ring.sleep_unless(
            [&] { return feed.closing.load() || process.ring.head() != seen; });
      }
    }
    return nullptr;
  }

  int start_relay() {
    if (has_thread) return 0;
    if (const int error = os::start_thread(thread, "memfeed-feed", relay, this))
      return fail(error, "the feed's thread cannot start: %s", describe(error));
    has_thread = true;
    return 0;
  }
};

namespace {

int check_feed(const char* call, const memfeed_feed* feed) {
  if (feed == nullptr) return fail(-EINVAL, "%s: the feed is null", call);
  return feed->generation == generation() ? 0 : fail_in_child(call);
}

int explain_unwatchable(Range bytes) {
  const memfeed_status now = status();
  if (now.level == MEMFEED_LEVEL_OFF)
    return fail(-ENOTSUP, "memfeed_watch: no change can be seen, because %s", now.reason);
  return fail(-ENOTSUP,
              "memfeed_watch: changes to the %zu bytes at %p cannot be seen: only readable private "
              "anonymous memory can be watched, and only while vm.max_map_count is not near",
              bytes.size(), bytes.pointer());
}

int set_watch(const char* call, memfeed_feed* feed, const void* address, std::size_t length,
              bool on) {
  Range bytes;
  if (const int error = check_feed(call, feed)) return error;
  if (const int error = check_range(call, address, length, bytes)) return error;
  const Range pages = os::pages_of(bytes);
  await_unread_changes(true);
  const Lock lock(feed->mutex);
  // Earlier events belong to the earlier watches.
  feed->follow_ring();
  feed->update_signal();
  if (on) {
    const int error = cover(pages);
    if (error == -EFAULT) return fail_on_hole(call, bytes);
    if (error != 0 || !Watches::extent.contains(pages)) return explain_unwatchable(bytes);
  }
  return feed->mark(pages, on ? &watched : nullptr) ? 0 : fail(-ENOMEM, "%s: out of memory", call);
}

}  // namespace

int memfeed_open(const memfeed_options* options_or_null, memfeed_feed** out) {
  memfeed_options options;
  Settings settings{};
  if (out == nullptr) return fail(-EINVAL, "memfeed_open: `out` is null");
  *out = nullptr;
  if (const int error = read_options("MEMFEED_OPTIONS_INIT", options_or_null, options))
    return error;
  if (options.flags > MEMFEED_WATCH_EVERYTHING) return fail(-EINVAL, "memfeed_open: unknown flags");
  if (const int error = read_settings(settings)) return error;
  void* memory = os::map(sizeof(memfeed_feed));
  if (memory == nullptr) return fail(-ENOMEM, "memfeed_open: out of memory");

  prepare_process();
  subscribe(settings);
  auto* feed = new (memory) memfeed_feed;
  feed->generation = generation();
  feed->options = options;
  feed->position = process.ring.head();
  int error = 0;
  if (feed->watches_everything()) {
    ++process.watching_everything;
    if (!has_source(MEMFEED_SOURCE_SITES))
      error = fail(-ENOTSUP, "memfeed_open: watching everything needs syscall sites, but %s",
                   status().reason);
  }
  if (error == 0 && options.callback != nullptr) error = feed->start_relay();
  if (error != 0) {
    memfeed_close(feed);
    return error;
  }
  *out = feed;
  return 0;
}

void memfeed_close(memfeed_feed* feed) {
  if (feed == nullptr || feed->generation != generation()) return;
  if (feed->has_thread) {
    feed->closing.store(true);
    process.ring.wake();
    os::join_thread(feed->thread);
  }
  feed->signal.close();
  if (feed->watches_everything()) --process.watching_everything;
  feed->~memfeed_feed();
  os::unmap(feed, sizeof *feed);
  unsubscribe();
}

int memfeed_watch(memfeed_feed* feed, const void* address, size_t length) {
  return set_watch("memfeed_watch", feed, address, length, true);
}

int memfeed_unwatch(memfeed_feed* feed, const void* address, size_t length) {
  return set_watch("memfeed_unwatch", feed, address, length, false);
}

int memfeed_read(memfeed_feed* feed, memfeed_event* events, size_t capacity) {
  if (const int error = check_feed("memfeed_read", feed)) return error;
  if (events == nullptr && capacity != 0) return fail(-EINVAL, "memfeed_read: `events` is null");
  if (feed->options.callback != nullptr)
    return fail(-EINVAL, "memfeed_read: this feed's events go to its callback");
  await_events();
  return feed->take(events, capacity);
}

int memfeed_fd(memfeed_feed* feed) {
  if (const int error = check_feed("memfeed_fd", feed)) return error;
  if (feed->options.callback != nullptr)
    return fail(-EINVAL, "memfeed_fd: this feed's events go to its callback");
  const Lock lock(feed->mutex);
  if (!feed->signal.is_still_ours()) {
    feed->signal.close();
    feed->signalled = false;
    if (const int error = feed->signal.adopt(os::call(SYS_eventfd2, 0, EFD_CLOEXEC | EFD_NONBLOCK)))
      return fail(error, "memfeed_fd: no eventfd: %s", describe(error));
  }
  feed->follow_ring();
  feed->update_signal();
  const int error = feed->start_relay();
  return error != 0 ? error : feed->signal.number();
}
