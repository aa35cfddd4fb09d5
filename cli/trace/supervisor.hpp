// Runs the program as a child and empties the spool until it ends.
#pragma once

#include "cli/commands.hpp"

namespace memfeed::cli {

// Ends as the program did: with its status, or by its signal.
int supervise(const RunOptions& options);

}  // namespace memfeed::cli
