// Recent memory calls and registrations, in which the cause of an invalidation is found.
#pragma once

#include <deque>

#include "cli/trace/symbols.hpp"

namespace memfeed::cli {

// As it is made, it stands for a call that was not seen.
struct Call : Record {
  std::shared_ptr<const Stack> stack = std::make_shared<Stack>();
};

class History {
 public:
  void remember(const Call& call) {
    if (calls_.size() == 32768) calls_.pop_front();
    calls_.push_back(call);
  }

  // The cache reads changes some time after they happen, when the addresses may have been reused
  // many times. The change that it met is the first since those pages were registered or acquired.
  [[nodiscard]] Call culprit(const Record& effect, uint64_t since) const {
    const Call* first = nullptr;
    // NOLINTNEXTLINE(modernize-loop-convert): clang 14 cannot compile libstdc++'s views::reverse.
    for (auto call = calls_.rbegin(); call != calls_.rend(); ++call) {
      if (call->end <= effect.start || effect.end <= call->start || call->pid != effect.pid)
        continue;
      if (call->time < since || call->kind == MEMFEED_RECORD_REGISTER) break;
      if (call->cause == effect.cause && call->start <= effect.start && effect.end <= call->end) {
        first = &*call;
      }
    }
    return first != nullptr ? *first : Call{};
  }

 private:
  std::deque<Call> calls_;
};

}  // namespace memfeed::cli
