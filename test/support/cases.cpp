#include "test/support/cases.hpp"

#include <fnmatch.h>
#include <getopt.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>
#include <vector>

namespace memfeed::test {
namespace {

using Clock = std::chrono::steady_clock;
constexpr int skipped = 77;
constexpr std::chrono::seconds patience{90};

struct Entry {
  std::string name;
  std::function<void()> body;
};

std::vector<Entry>& entries() {
  static std::vector<Entry> all;
  return all;
}

RunOptions options;

pid_t fork_bound_to_parent() {
  std::fflush(stdout);
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) prctl(PR_SET_PDEATHSIG, SIGKILL);
  return child;
}

void describe_threads(pid_t process, int output) {
  namespace fs = std::filesystem;
  for (const auto& task : fs::directory_iterator("/proc/" + std::to_string(process) + "/task")) {
    std::string name, waits_in;
    std::ifstream(task.path() / "comm") >> name;
    std::ifstream(task.path() / "wchan") >> waits_in;
    dprintf(output, "hung: %s in %s\n", name.c_str(), waits_in.c_str());
  }
}

// Returns the wait status. What the case prints goes to `output`.
int run_isolated(const Entry& entry, int output) {
  sigset_t child_ended, before;
  sigemptyset(&child_ended);
  sigaddset(&child_ended, SIGCHLD);
  sigprocmask(SIG_BLOCK, &child_ended, &before);
  const pid_t child = fork_bound_to_parent();
  if (child == 0) {
    sigprocmask(SIG_SETMASK, &before, nullptr);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    entry.body();
    std::exit(0);
  }
  const timespec limit{std::chrono::ceil<std::chrono::seconds>(patience + options.duration).count(),
                       0};
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (sigtimedwait(&child_ended, nullptr, &limit) < 0 && errno == EAGAIN) {
      describe_threads(child, output);
      kill(child, SIGKILL);
    }
  }
  sigprocmask(SIG_SETMASK, &before, nullptr);
  return status;
}

struct Tally {
  unsigned run = 0, failed = 0, skipped = 0;
};

void run_and_report(const Entry& entry, Tally& tally) {
  const int output = memfd_create("output", 0);
  REQUIRE(output >= 0);
  const auto start = Clock::now();
  const int status = run_isolated(entry, output);
  const std::chrono::duration<double> took = Clock::now() - start;
  std::string text(lseek(output, 0, SEEK_END), '\0');
  REQUIRE(pread(output, text.data(), text.size(), 0) >= 0);
  close(output);

  ++tally.run;
  if (WIFEXITED(status) && WEXITSTATUS(status) == skipped) {
    ++tally.skipped;
    std::replace(text.begin(), text.end(), '\n', ' ');
    std::printf("ok %u %s # SKIP %s\n", tally.run, entry.name.c_str(), text.c_str());
    return;
  }
  std::printf("%s %u %s\n", status == 0 ? "ok" : "not ok", tally.run, entry.name.c_str());
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) std::printf("#   %s\n", line.c_str());
  if (WIFSIGNALED(status)) std::printf("#   %s\n", strsignal(WTERMSIG(status)));
  if (took.count() > 1) std::printf("#   %.1f s\n", took.count());
  if (status != 0) {
    ++tally.failed;
    std::printf("#   seed %llu\n", static_cast<unsigned long long>(options.seed));
  }
}

[[noreturn]] void usage(const char* program) {
  std::fprintf(stderr,
               "usage: %s [--list] [--repeat N] [--seconds S] [--seed N] [[!]PATTERN...]\n"
               "Runs the cases that match a shell pattern, and none that follows a '!'.\n"
               "Each repetition takes the next seed.\n",
               program);
  std::exit(2);
}

bool selected(const std::string& name, const std::vector<const char*>& patterns) {
  bool wanted = std::all_of(patterns.begin(), patterns.end(), [](auto* p) { return *p == '!'; });
  for (const char* pattern : patterns) {
    const bool excludes = *pattern == '!';
    if (fnmatch(pattern + excludes, name.c_str(), 0) != 0) continue;
    if (excludes) return false;
    wanted = true;
  }
  return wanted;
}

int run(int argc, char** argv) {
  const option known[] = {{"list", no_argument, nullptr, 'l'},
                          {"repeat", required_argument, nullptr, 'r'},
                          {"seconds", required_argument, nullptr, 't'},
                          {"seed", required_argument, nullptr, 's'},
                          {}};
  const auto positive = [&] {
    char* end = nullptr;
    const double value = std::strtod(optarg, &end);
    if (*end != '\0' || !(value > 0 && value < 1e9)) usage(argv[0]);
    return value;
  };
  bool list = false;
  double repeat = 1;
  for (int flag; (flag = getopt_long(argc, argv, "", known, nullptr)) != -1;) {
    if (flag == '?') usage(argv[0]);
    if (flag == 'l') list = true;
    if (flag == 'r') repeat = positive();
    if (flag == 't') options.duration = std::chrono::milliseconds(long(positive() * 1000));
    if (flag == 's') options.seed = std::uint64_t(positive());
  }
  const std::vector<const char*> patterns(argv + optind, argv + argc);
  std::erase_if(entries(), [&](const Entry& entry) { return !selected(entry.name, patterns); });
  if (entries().empty()) FAIL("no case matches");
  if (list) {
    for (const Entry& entry : entries()) std::puts(entry.name.c_str());
    return 0;
  }

  Tally tally;
  for (unsigned round = 0; round < repeat; ++round, ++options.seed) {
    for (const Entry& entry : entries()) run_and_report(entry, tally);
  }
  std::printf("1..%u\n# %u passed, %u failed, %u skipped\n", tally.run,
              tally.run - tally.failed - tally.skipped, tally.failed, tally.skipped);
  return tally.failed != 0 ? 1 : 0;
}

}  // namespace

const RunOptions& run_options() { return options; }

Case::Case(std::string name, std::function<void()> body) {
  entries().push_back({std::move(name), std::move(body)});
}

void fail(const char* file, int line, const std::string& what) {
  dprintf(STDERR_FILENO, "%s:%d: %s (errno: %s)\n", file, line, what.c_str(), strerror(errno));
  _exit(1);
}

void skip(const std::string& why) {
  dprintf(STDERR_FILENO, "%s", why.c_str());
  _exit(skipped);
}

void note(const char* what, std::uint64_t value) {
  dprintf(STDOUT_FILENO, "%s: %llu\n", what, static_cast<unsigned long long>(value));
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = Clock::now() + patience / 3;
  while (!condition()) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return true;
}

std::uint64_t race(unsigned threads, const std::function<void(unsigned)>& round) {
  std::atomic<std::uint64_t> rounds = 0;
  std::vector<std::thread> racers;
  racers.reserve(threads);
  const auto deadline = Clock::now() + options.duration;
  for (unsigned thread = 0; thread < threads; ++thread) {
    racers.emplace_back([&, thread] {
      do {
        round(thread);
        ++rounds;
      } while (Clock::now() < deadline);
    });
  }
  for (std::thread& racer : racers) racer.join();
  return rounds;
}

void in_child(const std::function<void()>& body) {
  const pid_t child = fork_bound_to_parent();
  if (child == 0) {
    body();
    _exit(0);
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  if (WIFEXITED(status) && WEXITSTATUS(status) == skipped) _exit(skipped);
  REQUIRE_THAT(status, ==, 0);
}

std::string beside_program(const char* name) {
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename(name);
}

}  // namespace memfeed::test

int main(int argc, char** argv) { return memfeed::test::run(argc, argv); }
