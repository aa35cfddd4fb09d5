// userfaultfd reports the unmaps and discards that bypass every hook. Mappings are registered in
// write-protect mode with nothing protected, so no fault ever arrives.
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "lib/sources.hpp"
#include "lib/unread.hpp"

namespace memfeed::sources {
namespace {

// From Linux 5.7 to 5.13; the clusters' headers are older.
constexpr long close_range_number = 436;
constexpr unsigned close_range_unshare = 2, user_mode_only = 1, write_protect_mode = 2;
struct WriteProtect {
  uffdio_range range;
  std::uint64_t mode;
};
constexpr unsigned long write_protect_request = _IOWR(UFFDIO, 0x06, WriteProtect);

struct Continue {
  uffdio_range range;
  std::uint64_t mode, mapped;
};
constexpr unsigned long continue_request = _IOWR(UFFDIO, 0x07, Continue);

enum State : std::uint32_t { starting, running, refused };

// It runs none of the program's code, and mlockall would pin all of a default stack.
constexpr std::size_t reader_stack = std::size_t{256} << 10;

// Written while there is no reader.
pthread_t reader;
os::Futex reader_state;
Address doorbell;                    // two armed pages; unmapping one is a message to the reader
constinit os::Descriptor inherited;  // what a child, whose Process is wiped, has to close

Range last_bell() { return {doorbell + os::page_size(), doorbell + 2 * os::page_size()}; }

int control(unsigned long request, const void* argument) {
  return static_cast<int>(os::call(SYS_ioctl, process.userfaultfd.number(), request, argument));
}

void publish(const uffd_msg& message) {
  const Range removed{message.arg.remove.start, message.arg.remove.end};
  if (message.event == UFFD_EVENT_REMOVE) {
    process.ring.publish({removed, MEMFEED_CAUSE_DISCARD, Event::unhooked});
  } else if (message.event == UFFD_EVENT_UNMAP) {
    process.ring.publish({removed, MEMFEED_CAUSE_UNMAP, Event::unhooked | Event::ends});
  } else if (message.event == UFFD_EVENT_REMAP) {
    // An unmap of the source follows, unless it stays; and one of the target has come before.
    const Address from = message.arg.remap.from;
    process.ring.publish(
        {{from, from + message.arg.remap.len}, MEMFEED_CAUSE_MOVE, Event::unhooked});
  }
}

// The reader has a descriptor table of its own. So if the application closes ours, events go on
// coming, and the reader never takes data from whatever gets the number next.
void* read_events(void* /*unused*/) {
  const int file = process.userfaultfd.number();
  const bool is_alone = os::call(close_range_number, file + 1, ~0U, close_range_unshare) == 0 &&
                        (file == 0 || os::call(close_range_number, 0, file - 1, 0) == 0);
  // Relaxed: the state is all that the starter learns.
  reader_state.store(is_alone ? running : refused, std::memory_order_relaxed);
  os::wake(reader_state);
  if (!is_alone) return nullptr;

  for (bool stop = false; !stop;) {
    pollfd readable{file, POLLIN, 0};
    os::call(SYS_ppoll, &readable, 1);
    // The thread behind an event runs on as soon as it has been read.
    begin_reading();
    uffd_msg messages[16];
    const long size = os::call(SYS_read, file, messages, sizeof messages);
    for (long index = 0; index < size / static_cast<long>(sizeof(uffd_msg)); ++index) {
      const uffd_msg& message = messages[index];
      stop |= message.event == UFFD_EVENT_UNMAP && message.arg.remove.start == last_bell().start;
      publish(message);
    }
    end_reading();
  }
  os::call(SYS_close, file);
  return nullptr;
}

const char* open_descriptor() {
  const long file = os::call(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | user_mode_only);
  if (file == -EINVAL || file == -ENOSYS) return "this kernel has no unprivileged userfaultfd";
  if (file == -EMFILE || file == -ENFILE) return "no descriptor is left for userfaultfd";
  if (process.userfaultfd.adopt(file) != 0) return "userfaultfd is denied";
  inherited.adopt(process.userfaultfd.number());
  uffdio_api api{
      UFFD_API, UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP, 0};
  if (control(UFFDIO_API, &api) != 0) return "userfaultfd reports no unmaps here";
  return nullptr;
}

const char* start_reader() {
  const std::size_t size = 2 * os::page_size();
  // Write-only, so that it is never taken for memory to watch, or merges with any.
  const long pages = os::call(SYS_mmap, 0, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (os::failed(pages)) return "no memory is left to try userfaultfd on";
  doorbell = static_cast<Address>(pages);
  if (arm({doorbell, doorbell + size}) != 0) return "userfaultfd has no write-protect mode here";

  reader_state.store(starting, std::memory_order_relaxed);
  if (os::start_thread(reader, "memfeed-uffd", read_events, nullptr, reader_stack) != 0)
    return "the thread that reads userfaultfd cannot start";
  while (reader_state.load(std::memory_order_relaxed) == starting) os::wait(reader_state, starting);
  if (reader_state.load(std::memory_order_relaxed) == running) return nullptr;
  os::join_thread(reader);
  return "close_range, which the reader of userfaultfd needs, is denied";
}

void close_descriptor() {
  process.userfaultfd.close();
  inherited.forget();
}

}  // namespace

Trial start_userfaultfd() {
  doorbell = 0;
  const char* why_not = open_descriptor();
  if (why_not == nullptr) why_not = start_reader();
  if (why_not != nullptr) {
    if (doorbell != 0) disarm({doorbell, doorbell + 2 * os::page_size()});
    close_descriptor();
    os::unmap(reinterpret_cast<void*>(doorbell), 2 * os::page_size());
    return {0, why_not};
  }

  const Position before = process.ring.head();
  os::unmap(reinterpret_cast<void*>(doorbell), os::page_size());
  await_unread_changes_locked();
  if (process.ring.head() != before) return {MEMFEED_SOURCE_USERFAULTFD};
  // A reader that hears nothing cannot be told to stop; it sleeps for good.
  close_descriptor();
  return {0, "userfaultfd reported no event for an unmap"};
}

void stop_userfaultfd() {
  if (process.userfaultfd.is_still_ours()) arm(last_bell());
  // The reader's close has to be the last: what it unmaps on its way out may be armed.
  close_descriptor();
  os::unmap(last_bell().pointer(), last_bell().size());
  os::join_thread(reader);
}

void forget_parent() { inherited.close(); }

int arm(Range pages) {
  uffdio_register request{{pages.start, pages.size()}, write_protect_mode, 0};
  return control(UFFDIO_REGISTER, &request);
}

int disarm(Range pages) {
  const uffdio_range range{pages.start, pages.size()};
  return control(UFFDIO_UNREGISTER, &range);
}

bool may_still_arm() { return arm(last_bell()) == 0; }

bool is_one_anonymous_mapping(Range pages) {
  // That is the one thing which can be armed and has no page cache to continue from. On shared
  // memory this does no more than a read of the pages would.
  Continue request{{pages.start, pages.size()}, 0, 0};
  return control(continue_request, &request) == -EINVAL;
}

int ask_for_unread_change() {
  // The kernel looks for changes in progress before it finds the range empty. Before Linux 5.15
  // it has a flag for them, not a count, and the first to end lowers it.
  const WriteProtect nothing{};
  const int result = control(write_protect_request, &nothing);
  return result == -EINVAL ? 0 : result;
}

}  // namespace memfeed::sources
