#include "test/support/systems.hpp"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>

#include <algorithm>
#include <bit>
#include <filesystem>
#include <fstream>

#include "test/support/memory.hpp"

namespace memfeed::test {
namespace {

constexpr unsigned symbols = MEMFEED_SOURCE_SYMBOLS, sites = MEMFEED_SOURCE_SITES,
                   userfaultfd = MEMFEED_SOURCE_USERFAULTFD, all = symbols | sites | userfaultfd;

// Applies `action` to the syscall, or to those of its calls whose argument's low half is `value`.
int install_filter(long number, unsigned argument, std::optional<unsigned> value, unsigned action,
                   unsigned flags) {
  static_assert(std::endian::native == std::endian::little);
  const unsigned char if_other = value ? 1 : 0;
  sock_filter code[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<unsigned>(number), 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, unsigned(offsetof(seccomp_data, args)) + 8 * argument),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value.value_or(0), 0, if_other),
      BPF_STMT(BPF_RET | BPF_K, action),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const sock_fprog program{std::size(code), code};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  const long result = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
  if (result < 0) skip("no such seccomp filters");
  return result;
}

void deny_writable_code() {
  constexpr int set_mdwe = 65, refuse_exec_gain = 1;
  if (prctl(set_mdwe, refuse_exec_gain, 0, 0, 0) != 0) skip("PR_SET_MDWE needs Linux 6.3");
}

void deny_userfaultfd() {
  deny(SYS_userfaultfd, EPERM);
  deny(SYS_ioctl, EPERM, _IO(0xAA, 0));  // /dev/userfaultfd's way to make one
}

void deny_procmap_query() { deny(SYS_ioctl, ENOTTY, _IOWR('f', 17, char[104])); }

void use_sources(const char* list) { setenv("MEMFEED_SOURCES", list, 1); }

constexpr System plain{"default", MEMFEED_LEVEL_FULL, all, [] {}};
constexpr System strict{"strict", MEMFEED_LEVEL_CHECKED, all,
                        [] { setenv("MEMFEED_STRICT", "1", 1); }};
constexpr System container{"no userfaultfd", MEMFEED_LEVEL_HOOKS, symbols | sites,
                           deny_userfaultfd};
constexpr System hardened{"no writable code", MEMFEED_LEVEL_CHECKED, symbols | userfaultfd,
                          deny_writable_code};
constexpr System unfenced{"no membarrier", MEMFEED_LEVEL_FULL, all,
                          [] { deny(SYS_membarrier, EPERM); }};
constexpr System older{"no PROCMAP_QUERY", MEMFEED_LEVEL_FULL, all, deny_procmap_query};
constexpr System older_container{"no PROCMAP_QUERY or userfaultfd", MEMFEED_LEVEL_HOOKS,
                                 symbols | sites, [] {
                                   deny_procmap_query();
                                   deny_userfaultfd();
                                 }};
constexpr System off{"cache off", MEMFEED_LEVEL_OFF, 0, [] { setenv("MEMFEED_CACHE", "off", 1); }};
constexpr System only_sites{"only sites", MEMFEED_LEVEL_HOOKS, sites, [] { use_sources("sites"); }};
constexpr System others[] = {
    container,

    {"ordinary user", MEMFEED_LEVEL_FULL, all, become_ordinary_user},
    only_sites,
    {"only userfaultfd", MEMFEED_LEVEL_CHECKED, userfaultfd, [] { use_sources("userfaultfd"); }},
    {"no sites", MEMFEED_LEVEL_CHECKED, symbols | userfaultfd,
     [] { use_sources("symbols,userfaultfd"); }},
    {"only symbols", MEMFEED_LEVEL_OFF, 0, [] { use_sources("symbols"); }},
    {"both denied", MEMFEED_LEVEL_OFF, 0,
     [] {
       deny_writable_code();
       deny_userfaultfd();
     }},
};

System current = plain;

// Asked of the kernel, so that a fault in memfeed cannot pass for a missing feature.
void need_userfaultfd() {
  const int descriptor = syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
  uffdio_api api{UFFD_API, UFFD_FEATURE_PAGEFAULT_FLAG_WP, 0};
  if (descriptor < 0 || inline_syscall(SYS_ioctl, descriptor, UFFDIO_API, &api) != 0) {
    skip("this system has no userfaultfd with write protection");
  }
  close(descriptor);
}

}  // namespace

Systems default_system() { return {plain}; }
Systems each_level() { return {plain, strict, container}; }
Systems each_and_off() { return {plain, strict, container, off}; }
Systems main_systems() { return {plain, strict, older, older_container, hardened, unfenced}; }

Systems systems_with_sites() { return {plain, container, only_sites}; }
Systems checked_systems() { return {strict, hardened}; }
Systems systems_with_userfaultfd() { return {plain, older, hardened}; }

Systems every_system() {
  Systems systems = main_systems();
  systems.push_back(off);
  systems.insert(systems.end(), std::begin(others), std::end(others));
  return systems;
}

const System& this_system() { return current; }

CaseOn::CaseOn(const Systems& systems, const std::string& name, const std::function<void()>& body) {
  for (const System& system : systems) {
    const Case added(name + " (" + system.name + ")", [system, body] {
      if (system.sees_unhooked()) need_userfaultfd();
      current = system;
      system.make();
      body();
    });
  }
}

void deny(long syscall_number, int error, std::optional<unsigned> second_argument) {
  install_filter(syscall_number, 1, second_argument, SECCOMP_RET_ERRNO | error,
                 SECCOMP_FILTER_FLAG_TSYNC);
}

Gate::Gate(long syscall_number, const void* address)
    : listener_(install_filter(syscall_number, 0, unsigned(number(address)), SECCOMP_RET_USER_NOTIF,
                               SECCOMP_FILTER_FLAG_NEW_LISTENER)) {}

void Gate::await_caller() {
  seccomp_notif call{};
  REQUIRE(ioctl(listener_, SECCOMP_IOCTL_NOTIF_RECV, &call) == 0);
  call_ = call.id;
}

void Gate::let_through() const {
  seccomp_notif_resp answer{call_, 0, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE};
  REQUIRE(ioctl(listener_, SECCOMP_IOCTL_NOTIF_SEND, &answer) == 0);
}

void do_without_huge_pages() { REQUIRE(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) == 0); }

void become_ordinary_user() {
  if (geteuid() != 0) return;
  // io_uring charges pins to the user, so cases that run side by side do not share one.
  const uid_t user = 61000 + getpid() % 4000;
  if (setresuid(user, user, user) != 0) skip("cannot leave root");
}

long process_status(const std::string& field, const std::string& file) {
  std::ifstream status(file);
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field + ":")) return std::stol(line.substr(field.size() + 1));
  }
  FAIL(file + " has no " + field);
}

long count_mappings() {
  std::ifstream maps("/proc/self/maps");
  return std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
}

long count_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

}  // namespace memfeed::test
