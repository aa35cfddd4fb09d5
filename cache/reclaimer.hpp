// The thread that deregisters freed memory while the program makes no call.
#pragma once

namespace memfeed {

// Callers hold the lifecycle lock.
int start_reclaimer();
void stop_reclaimer();

}  // namespace memfeed
