// libmemfeed-stacks.so is libunwind's only user. The agent loads it on request and privately, as
// libunwind would otherwise take over the program's C++ exceptions.
#pragma once

#include <memfeed/base.h>

#include "cli/agent/spool.hpp"

namespace memfeed::cli {

inline constexpr const char* stacks_library = "libmemfeed-stacks.so";

// Fills in the stack. False if the event is the unwinder's own memory call.
using TakeStack = bool (*)(Event& event);

extern "C" MEMFEED_API TakeStack memfeed_start_stacks(Spool& spool);

}  // namespace memfeed::cli
