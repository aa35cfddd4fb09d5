// Chooses the objects whose sites are patched.
#include "interpose/sites.hpp"

#include <cstdlib>
#include <cstring>

#include "lib/checkers.hpp"

namespace memfeed::sites {
namespace {

// Relaxed: written once, before any site is patched in it.
constinit std::atomic<Address> libc_start{0}, libc_end{0};

std::string_view file_name(const dl_phdr_info& object) {
  const char* slash = std::strrchr(object.dlpi_name, '/');
  return slash != nullptr ? slash + 1 : object.dlpi_name;
}

bool is_libc(std::string_view name) {
  return name.starts_with("libc.so") || name.starts_with("libc-2.") || name.starts_with("ld-musl");
}

// Scanning everything would fault in gigabytes of code that never enters the kernel. Before glibc
// 2.34 libpthread discards stacks itself, and UCX's libucm takes over brk.
bool may_have_sites(std::string_view name, Range code) {
  const auto allocator = reinterpret_cast<Address>(&std::malloc);
  return is_libc(name) || code.contains({allocator, allocator + 1}) || name.starts_with("ld-") ||
         name.starts_with("libpthread") || name.starts_with("libucm.") ||
         name.find("malloc") != std::string_view::npos;
}

int patch_object(dl_phdr_info* object, std::size_t /*size*/, void* result) {
  const char*& why_not = *static_cast<const char**>(result);
  const std::string_view name = file_name(*object);
  for (int index = 0; index < object->dlpi_phnum; ++index) {
    const ElfW(Phdr)& segment = object->dlpi_phdr[index];
    const Address start = object->dlpi_addr + segment.p_vaddr;
    const Range code{start, start + segment.p_filesz};
    if (segment.p_type != PT_LOAD || segment.p_flags != (PF_R | PF_X) ||
        !may_have_sites(name, code))
      continue;
    if (is_libc(name)) {
      libc_start.store(code.start, std::memory_order_relaxed);
      libc_end.store(code.end, std::memory_order_relaxed);
    }
    if (const char* failure = patch(code, *object)) why_not = failure;
  }
  return 0;
}

}  // namespace

const char* install() {
  // The sites would pass their trial, but its allocator is outside the program.
  if (is_under_valgrind()) return "valgrind unmaps memory past every hook";
  const char* why_not = nullptr;
  dl_iterate_phdr(patch_object, &why_not);
  return why_not;
}

bool overlaps_libc(Range code) {
  return code.overlaps(
      {libc_start.load(std::memory_order_relaxed), libc_end.load(std::memory_order_relaxed)});
}

}  // namespace memfeed::sites
