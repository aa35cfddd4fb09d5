// Built with general registers only: the code around a site expects the others to survive.
#include <new>

#include "interpose/hook.hpp"
#include "interpose/sites.hpp"

namespace memfeed::sites {
namespace {

constinit Root earlier_copy{nullptr};

[[gnu::flatten]] long handle(const Call* call) {
  Hook hook(*call, MEMFEED_SOURCE_SITES);
  const auto& [a, b, c, d, e, f] = call->arguments;
  // Relaxed: it is written before this handler becomes the root, and it points to code.
  const Handler earlier = earlier_copy.load(std::memory_order_relaxed);
  const long result = earlier != nullptr ? earlier(call) : os::call(call->number, a, b, c, d, e, f);
  hook.finish(result);
  return result;
}

constinit Root own_root{handle};
constinit Root* current_root = &own_root;
constinit bool root_is_settled = false;

}  // namespace

// The same in two halves, for an entry that makes the syscall itself.
struct Frame {
  Call call;
  long result;
  std::uint64_t version;  // of the filter, before the call
  bool has_hook;
  Hook hook;
};
static_assert(sizeof(Call) == 56 && sizeof(Frame) <= 256);

[[gnu::noinline, gnu::flatten]] static void begin_hook(Frame& frame) {
  new (&frame.hook) Hook(frame.call, MEMFEED_SOURCE_SITES);
}

[[gnu::noinline, gnu::flatten]] static void finish_hook(Frame& frame) {
  if (!frame.has_hook) new (&frame.hook) Hook(frame.call, Hook::Late{});
  frame.hook.finish(frame.result);
}

// Returns false if it has seen to the whole call, as it must when there are other copies.
extern "C" [[gnu::flatten]] bool memfeed_site_before(Frame* frame, const Root* root) {
  // Acquire pairs with join().
  const Handler first = root->load(std::memory_order_acquire);
  if (first != handle || earlier_copy.load(std::memory_order_relaxed) != nullptr) [[unlikely]] {
    frame->result = first(&frame->call);
    return false;
  }
  frame->version = process.filter.version();
  frame->has_hook = !Hook::is_unrelated(frame->call, frame->version);
  if (frame->has_hook) begin_hook(*frame);
  return true;
}

extern "C" [[gnu::flatten]] void memfeed_site_after(Frame* frame) {
  // On x86-64, whose entry alone comes here, the syscall was the fence that Hook::finish speaks of.
  if (frame->has_hook || process.filter.version() != frame->version) finish_hook(*frame);
}

Root& root() {
  root_is_settled = true;
  return *current_root;
}

void join(Root& other_root) {
  if (root_is_settled) return;
  root_is_settled = true;
  current_root = &other_root;
  Handler earlier = other_root.load();
  do {
    earlier_copy.store(earlier);
  } while (!other_root.compare_exchange_weak(earlier, handle));
}

}  // namespace memfeed::sites
