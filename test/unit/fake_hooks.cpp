// Stands in for the trial, so that no code is patched under a sanitizer. Tests run Hook themselves.
#include "interpose/hook.hpp"
#include "lib/sources.hpp"

namespace memfeed {

sources::Trial sources::start_hooks(unsigned wanted) { return {wanted & MEMFEED_SOURCE_SITES}; }
void note_new_code(Range /*pages*/, bool /*is_finished*/) {}
void memfeed_call_preserving(void (*function)(void*), void* argument) { function(argument); }

}  // namespace memfeed
