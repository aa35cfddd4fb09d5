// The x86-64 decoder. The shared library has Zydis, which is small and quick; the archive has
// Capstone where Zydis comes only as a shared library.
#pragma once

#include "lib/range.hpp"

namespace memfeed::sites {

// Of the instruction that `bytes` begin with; 0 if there is none. One caller at a time.
std::size_t instruction_size(Range bytes);

}  // namespace memfeed::sites
