// In a static link, the shim's definitions would clash with those of libc or the allocator.
#include "interpose/symbols.hpp"

namespace memfeed::symbols {

const Functions* of_libc() { return nullptr; }
void set_publishing(bool /*on*/) {}

}  // namespace memfeed::symbols
