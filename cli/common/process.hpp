// This process's place in a job, and the starting of another program in it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace memfeed::cli {

// The rank that mpirun or srun gave this process.
std::optional<unsigned> job_rank();
std::string rank_label();  // "rank 3, ", or nothing.

// False for all ranks of a node but one, so that a job says a thing once.
bool speaks_for_node();

// The path of one of memfeed's libraries, in the build tree or wherever the install is now.
std::filesystem::path find_library(const std::string& name);

// Puts a library before the user's own in LD_PRELOAD, or an item before the others in any list.
void preload(const std::filesystem::path& library);
void prepend(const char* variable, const std::string& item);

// Says so, once, if ld.so loads no preload into this program.
void warn_if_preloads_are_ignored(const std::string& program);

// Becomes the program. If it cannot, exits with 126 or 127, as a shell does.
[[noreturn]] void execute(const std::vector<std::string>& command);

}  // namespace memfeed::cli
