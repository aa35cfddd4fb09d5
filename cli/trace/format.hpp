// The names that `memfeed trace` writes and `memfeed report` reads. docs/command.md has the rest.
#pragma once

#include <string_view>

namespace memfeed::cli::format {

// Raised when a reader of the last version would misread a file. New fields do not raise it.
inline constexpr unsigned version = 1;

inline constexpr std::string_view header = "memfeed trace", end = "end of trace", lost = "lost",
                                  bytes = "bytes", acquires = "cache", registered = "register",
                                  evicted = "evict", invalidated = "invalidate",
                                  freed_in_flight = "freed in flight";
inline constexpr std::string_view memory_category = "memory", cache_category = "cache";

}  // namespace memfeed::cli::format
