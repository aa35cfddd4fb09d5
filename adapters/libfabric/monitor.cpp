// libfabric asks `valid` on every hit and holds its global mutex meanwhile, so the asking thread
// cannot `notify`. Changes therefore wait in `untold_`, where `valid` sees them, until the
// monitor's thread has told libfabric.
#include <memfeed/feed.h>
#include <memfeed/libfabric.h>
#include <poll.h>
#include <rdma/fabric.h>
#include <rdma/fi_ext.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <span>
#include <utility>

#include "adapters/locked.hpp"

namespace memfeed::libfabric {
namespace {

// A few changed ranges. When it is full, the last one grows.
class Changes {
 public:
  void add(const memfeed_event& event) {
    if (count_ < events_.size()) {
      events_[count_++] = event;
      return;
    }
    memfeed_event& last = events_.back();
    last.start = std::min(last.start, event.start);
    last.end = std::max(last.end, event.end);
  }

  [[nodiscard]] bool overlap(uintptr_t start, uintptr_t end) const {
    return std::ranges::any_of(all(), [&](auto& at) { return at.start < end && start < at.end; });
  }

  [[nodiscard]] std::span<const memfeed_event> all() const { return {events_.data(), count_}; }

 private:
  std::array<memfeed_event, 64> events_{};
  size_t count_ = 0;
};

class Monitor {
 public:
  int import();
  int remove();

  void set_in_use(bool in_use) {
    const Locked locked{mutex_};
    in_use_ = in_use;
  }

  int subscribe(const void* address, size_t length) {
    const Locked locked{mutex_};
    return read_feed() ? memfeed_watch(feed_, address, length) : -FI_EOTHER;
  }

  bool valid(uintptr_t start, uintptr_t end) {
    const Locked locked{mutex_};
    return read_feed() && !untold_.overlap(start, end) && !being_told_.overlap(start, end);
  }

 private:
  int start_thread();
  int bind_to_cache();
  void close();
  bool read_feed();
  void tell_libfabric();

  fid_mem_monitor fid_{};
  memfeed_feed* feed_ = nullptr;
  std::array<pollfd, 2> waits_{};  // The feed, and an eventfd for changes that others have read.
  pthread_t thread_{};

  // Guards the rest. Lock order: libfabric's mutex, then this.
  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
  Changes untold_;
  Changes being_told_;
  bool in_use_ = false;
  bool running_ = false;
};

// libfabric has one slot in a process.
constinit Monitor monitor;
constinit pthread_mutex_t import_mutex = PTHREAD_MUTEX_INITIALIZER;

constinit fi_ops_mem_monitor operations{
    .size = sizeof operations,
    .start = [](fid_mem_monitor*) { return monitor.set_in_use(true), 0; },
    .stop = [](fid_mem_monitor*) { monitor.set_in_use(false); },
    .subscribe = [](fid_mem_monitor*, const void* address,
                    size_t length) { return monitor.subscribe(address, length); },
    // Entries share pages, so a watch lasts until its pages change.
    .unsubscribe = [](fid_mem_monitor*, const void*, size_t) {},
    .valid =
        [](fid_mem_monitor*, const void* address, size_t length) {
          const auto start = reinterpret_cast<uintptr_t>(address);
          return monitor.valid(start, start + length);
        },
};

// False if the feed cannot be read, as in a forked child.
bool Monitor::read_feed() {
  std::array<memfeed_event, 16> events;  // NOLINT(*-member-init): hits need not clear it.
  int count = 0;
  while ((count = memfeed_read(feed_, events.data(), events.size())) > 0) {
    for (const memfeed_event& event : std::span{events}.first(static_cast<size_t>(count))) {
      untold_.add(event);
      // Every entry in the range is about to go, and later ones subscribe again.
      memfeed_unwatch(feed_, reinterpret_cast<void*>(event.start), event.end - event.start);
    }
    if (pthread_equal(pthread_self(), thread_) == 0) eventfd_write(waits_[1].fd, 1);
  }
  return count == 0;
}

void Monitor::tell_libfabric() {
  for (;;) {
    {
      const Locked locked{mutex_};
      if (!running_) return;
      read_feed();
      being_told_ = std::exchange(untold_, {});
    }
    for (const memfeed_event& event : being_told_.all()) {
      fid_.import_ops->notify(&fid_, reinterpret_cast<void*>(event.start), event.end - event.start);
    }
    if (being_told_.all().empty()) {
      poll(waits_.data(), waits_.size(), -1);
      eventfd_t ignored = 0;
      eventfd_read(waits_[1].fd, &ignored);
    }
  }
}

int Monitor::start_thread() {
  waits_ = {{{memfeed_fd(feed_), POLLIN, 0}, {eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), POLLIN, 0}}};
  if (waits_[1].fd < 0) return memfeed_set_error(-errno, "no eventfd: raise `ulimit -n`");
  if (waits_[0].fd < 0) return waits_[0].fd;

  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const Locked locked{mutex_};
  const int error = pthread_create(
      &thread_, nullptr, [](void*) -> void* { return monitor.tell_libfabric(), nullptr; }, nullptr);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  running_ = error == 0;
  return running_ ? 0 : memfeed_set_error(-error, "no thread for the monitor: raise `ulimit -u`");
}

int Monitor::bind_to_cache() {
  // libfabric 1.x chooses its own monitor when it starts, over an imported one. This starts it.
  fi_param* parameters = nullptr;
  int count = 0;
  if (fi_getparams(&parameters, &count) == 0) fi_freeparams(parameters);

  fid_.fid.fclass = FI_CLASS_MEM_MONITOR;
  fid_.export_ops = &operations;
  const int error = fi_import(FI_VERSION(1, 17), "mr_cache", nullptr, 0, 0, &fid_.fid, nullptr);
  if (error == 0) return 0;
  return memfeed_set_error(error, error == -FI_EBUSY
                                      ? "libfabric's monitor is taken: import before the first "
                                        "fi_domain, and set OMPI_MCA_memory=^patcher for Open MPI"
                                      : "libfabric refused the monitor: it takes 1.17 or later");
}

void Monitor::close() {
  bool was_running = false;
  {
    const Locked locked{mutex_};
    was_running = std::exchange(running_, false);
  }
  if (was_running) {
    eventfd_write(waits_[1].fd, 1);
    pthread_join(thread_, nullptr);
  }
  if (waits_[1].fd >= 0) ::close(waits_[1].fd);
  memfeed_close(std::exchange(feed_, nullptr));
  untold_ = being_told_ = {};
}

int Monitor::import() {
  if (feed_ != nullptr) return memfeed_set_error(-EBUSY, "the monitor is imported already");
  if (const int error = memfeed_open(nullptr, &feed_)) return error;
  waits_[1].fd = -1;
  memfeed_status status = MEMFEED_STATUS_INIT;
  memfeed_get_status(&status);
  int error = status.level == MEMFEED_LEVEL_OFF ? memfeed_set_error(-ENOTSUP, status.reason)
                                                : start_thread();
  if (error == 0) error = bind_to_cache();
  if (error != 0) close();
  return error;
}

int Monitor::remove() {
  if (feed_ == nullptr) return 0;
  if (const Locked locked{mutex_}; in_use_) {
    return memfeed_set_error(-EBUSY, "a libfabric domain uses the monitor: close it first");
  }
  const int error = fi_close(&fid_.fid);
  close();
  return error;
}

}  // namespace
}  // namespace memfeed::libfabric

int memfeed_libfabric_import() {
  const memfeed::Locked locked{memfeed::libfabric::import_mutex};
  return memfeed::libfabric::monitor.import();
}

int memfeed_libfabric_remove() {
  const memfeed::Locked locked{memfeed::libfabric::import_mutex};
  return memfeed::libfabric::monitor.remove();
}
