// The kinds of system that cases run on, made for real with settings, seccomp and prctl.
#pragma once

#include <memfeed/base.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace memfeed::test {

struct System {
  const char* name;
  unsigned level;    // that memfeed must reach
  unsigned sources;  // that must work
  void (*make)();

  [[nodiscard]] bool has(unsigned source) const { return (sources & source) != 0; }
  [[nodiscard]] bool sees_unhooked() const { return has(MEMFEED_SOURCE_USERFAULTFD); }
};

using Systems = std::vector<System>;
Systems default_system();
Systems each_level();    // full, checked and hooks
Systems each_and_off();  // and level off
Systems main_systems();  // and older kernels, and with writable code or membarrier denied
Systems checked_systems();
Systems systems_with_userfaultfd();
Systems systems_with_sites();
Systems every_system();

// The one that this case runs on.
const System& this_system();

// Adds the case "NAME (SYSTEM)" for each system.
struct CaseOn {
  CaseOn(const Systems& systems, const std::string& name, const std::function<void()>& body);
};

// From now on the syscall fails, on every thread.
void deny(long syscall_number, int error, std::optional<unsigned> second_argument = {});

// From now on this thread stops at the kernel's door when it makes that call on that address.
class Gate {
 public:
  Gate(long syscall_number, const void* address);
  void await_caller();
  void let_through() const;

 private:
  int listener_;
  unsigned long long call_ = 0;
};

void become_ordinary_user();

// io_uring charges a pin inside a transparent huge page as all of it.
void do_without_huge_pages();

// A field of /proc/self/status, such as "Threads" or "VmRSS" (in KiB).
long process_status(const std::string& field, const std::string& file = "/proc/self/status");
long count_mappings();
long count_descriptors();

}  // namespace memfeed::test
