// Runs the program as a child and empties the spool until it ends.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "cli/agent/stacks.hpp"
#include "cli/common/process.hpp"
#include "cli/trace/recorder.hpp"

namespace memfeed::cli {
namespace {

Spool* spool;
std::atomic<pid_t> child;
std::atomic<uint64_t> ended_at;

// Agents open it through /proc, so the program inherits no descriptor and a kill leaves no file.
void create_spool(const RunOptions& options) {
  const int file = memfd_create("memfeed-spool", MFD_CLOEXEC);
  if (file < 0 || ftruncate(file, sizeof(Spool)) != 0) throw_errno("cannot make the trace buffer");
  void* memory = mmap(nullptr, sizeof(Spool), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) throw_errno("cannot map the trace buffer");
  spool = static_cast<Spool*>(memory);
  spool->layout = Spool::this_layout;
  spool->stacks = options.stacks;
  spool->diagnose = options.diagnose;
  const auto path = std::filesystem::canonical("/proc/self") / "fd" / std::to_string(file);
  setenv(spool_variable, path.c_str(), 1);
}

void on_signal(int signal, siginfo_t* info, void* /*context*/) {
  const int saved_errno = errno;
  // A terminal's signals reach the program directly; so do those that it sends to its group.
  if (signal == SIGCHLD) {
    ended_at = nanoseconds_now();
    spool->ring();
  } else if (info->si_code != SI_KERNEL && info->si_pid != child && child != 0) {
    kill(child, signal);
  }
  errno = saved_errno;
}

// True in the child, whose signals are left as the command found them.
bool fork_child() {
  sigset_t all, mask;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, &mask);
  const auto on_child_exit = std::signal(SIGCHLD, SIG_DFL);  // If ignored, the status is lost.
  const pid_t parent = getpid();
  child = fork();
  if (child < 0) throw_errno("cannot fork");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);  // The one signal that cannot be passed on.
    if (getppid() != parent) raise(SIGKILL);
    std::signal(SIGCHLD, on_child_exit);
    sigprocmask(SIG_SETMASK, &mask, nullptr);
    return true;
  }
  struct sigaction action {};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM}) {
    sigaction(signal, &action, nullptr);
    sigdelset(&mask, signal);
  }
  std::signal(SIGPIPE, SIG_IGN);  // A trace that cannot be written must not end the program.
  std::signal(SIGXFSZ, SIG_IGN);
  sigprocmask(SIG_SETMASK, &mask, nullptr);
  return false;
}

// Takes events in order. A producer that has not filled its slot in 50 ms is stopped or dead: it
// is passed over, and what it writes later is found on the next lap.
void drain(Recorder& recorder) {
  Event event;
  for (const uint64_t head = spool->head; spool->tail < head; ++spool->tail) {
    bool taken = spool->take(spool->tail, event);
    for (int waits = 0; !taken && waits < 50; ++waits) {
      usleep(1000);
      taken = spool->take(spool->tail, event);
    }
    if (taken) recorder.record(event);
  }
}

void drain_last(Recorder& recorder) {
  spool->closed = true;
  drain(recorder);
  Event event;
  for (uint64_t slot = 0; slot < std::min<uint64_t>(spool->head, Spool::capacity); ++slot) {
    if (spool->take(slot, event)) recorder.record(event);
    if (spool->slots[slot].state != Spool::empty) spool->lose();
  }
}

[[noreturn]] void die_by(int signal) {
  prctl(PR_SET_DUMPABLE, 0);  // Any core file is the program's.
  std::signal(signal, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  raise(signal);
  _exit(128 + signal);
}

}  // namespace

void fork_supervisor(const RunOptions& options) {
  if (options.stacks || options.diagnose) find_library(stacks_library);
  // A closed stream's number must not go to the spool or the trace. Exec frees it again.
  while (static_cast<unsigned>(open("/dev/null", O_RDWR | O_CLOEXEC)) <= STDERR_FILENO) {
  }
  create_spool(options);
  Recorder recorder{options, *spool};
  if (recorder.failed()) std::exit(exit_own_failure);
  if (fork_child()) return;
  close(STDIN_FILENO);  // A pipe ends when the program closes it.
  close(STDOUT_FILENO);
  unsetenv("DEBUGINFOD_URLS");  // libdw would hold the program up to download symbols.

  int status = 0;
  std::filesystem::path program;
  for (uint32_t rings = spool->doorbell; waitpid(child, &status, WNOHANG) == 0;
       rings = spool->doorbell) {
    drain(recorder);
    recorder.sample();
    // A wrapper, such as numactl, becomes another program.
    std::error_code gone;
    const auto now = std::filesystem::read_symlink(fmt::format("/proc/{}/exe", child.load()), gone);
    if (std::exchange(program, now) != now) warn_if_preloads_are_ignored(now);
    const timespec pause{0, 20'000'000};
    syscall(SYS_futex, &spool->doorbell, FUTEX_WAIT, rings, &pause);
  }
  child = 0;
  drain_last(recorder);
  recorder.finish(status, ended_at);
  if (WIFSIGNALED(status)) die_by(WTERMSIG(status));
  std::exit(status == 0 && recorder.failed() ? exit_own_failure : WEXITSTATUS(status));
}

}  // namespace memfeed::cli
