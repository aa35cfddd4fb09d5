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
  // The entry skips the second half if the filter still has this version. On x86-64, which alone
  // has such an entry, the syscall was the fence that Hook::finish speaks of.
  std::uint64_t version;
  const std::atomic<std::uint64_t>* version_place;
  bool has_hook;
  Hook hook;
};
static_assert(sizeof(Call) == 56 && sizeof(Frame) <= 256);

[[gnu::noinline, gnu::flatten]] static bool begin_hook(Frame& frame) {
  frame.version = ~std::uint64_t{0};
  frame.has_hook = true;
  new (&frame.hook) Hook(frame.call, MEMFEED_SOURCE_SITES);
  return true;
}

[[gnu::noinline]] static bool pass_on(Frame& frame, Handler first) {
  frame.result = first(&frame.call);
  return false;
}

// Returns false if it has seen to the whole call, as it must when there are other copies.
extern "C" [[gnu::flatten]] bool memfeed_site_before(Frame* frame, const Root* root) {
  // Acquire pairs with join().
  const Handler first = root->load(std::memory_order_acquire);
  if (first != handle || earlier_copy.load(std::memory_order_relaxed) != nullptr) [[unlikely]]
    return pass_on(*frame, first);
  frame->version = process.filter.version();
  frame->version_place = process.filter.version_place();
  frame->has_hook = false;
  if (Hook::is_unrelated(frame->call, frame->version)) [[likely]]
    return true;
  return begin_hook(*frame);
}

extern "C" [[gnu::flatten]] void memfeed_site_after(Frame* frame) {
  if (!frame->has_hook) new (&frame->hook) Hook(frame->call, Hook::Late{});
  frame->hook.finish(frame->result);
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
