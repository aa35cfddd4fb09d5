// A runner for cases that each need a process of their own, since they patch code, install seccomp
// filters, and may crash or hang. It prints TAP, in which a skip is visible. Checks may fail on any
// thread, and in forked children.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

namespace memfeed::test {

struct RunOptions {
  std::chrono::milliseconds duration{200};  // of each case that runs against the clock
  std::uint64_t seed = 1;
};
const RunOptions& run_options();

// Declared at namespace scope. A name is "group/what must hold".
struct Case {
  Case(std::string name, std::function<void()> body);
};

// Both end the process.
[[noreturn]] void fail(const char* file, int line, const std::string& what);
[[noreturn]] void skip(const std::string& why);

// A figure to print with the result.
void note(const char* what, std::uint64_t value);

// Polls, for long enough that only a fault makes it give up.
bool eventually(const std::function<bool()>& condition);

// Repeats `round` on each of `threads` threads, at least once, for the run's duration.
// Returns the number of rounds.
std::uint64_t race(unsigned threads, const std::function<void(unsigned thread)>& round);

// Runs `body` in a forked child, which must succeed.
void in_child(const std::function<void()>& body);

// A file that the build puts beside this program.
std::string beside_program(const char* name);

}  // namespace memfeed::test

#define FAIL(what) ::memfeed::test::fail(__FILE__, __LINE__, what)
#define REQUIRE(...) ((__VA_ARGS__) ? void() : FAIL(#__VA_ARGS__))
#define REQUIRE_THAT(left, op, right)                                                  \
  do {                                                                                 \
    const auto left_value = static_cast<long long>(left);                              \
    const auto right_value = static_cast<long long>(right);                            \
    if (!(left_value op right_value)) {                                                \
      FAIL(#left " " #op " " #right ", with " + std::to_string(left_value) + " and " + \
           std::to_string(right_value));                                               \
    }                                                                                  \
  } while (false)
