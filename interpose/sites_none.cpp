// For builds that patch nothing.
#include "interpose/hook.hpp"
#include "interpose/sites.hpp"

namespace memfeed {

// The shim's callers expect no vector register to survive.
void memfeed_call_preserving(void (*function)(void*), void* argument) { function(argument); }

const char* sites::patch(Range /*code*/, const dl_phdr_info& /*object*/) {
  return "this build does not patch syscall sites";
}

}  // namespace memfeed
