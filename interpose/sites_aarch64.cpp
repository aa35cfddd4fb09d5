// A site is the `svc` itself, which becomes a `b`. Both are among the few instructions that the
// architecture lets one core exchange while another runs them.
#ifdef __aarch64__
#include <linux/membarrier.h>
#include <sys/auxv.h>

#include <span>

#include "interpose/patch.hpp"

namespace memfeed::sites {
namespace {

using Instruction = std::uint32_t;
constexpr Address step = sizeof(Instruction);
constexpr Instruction svc = 0xd4000001, nop = 0xd503201f, branch = 0x14000000;
constexpr Instruction branch_distance = 0x03ffffff, wide = 0x80000000;
constexpr Instruction move_constant_to_w8 = 0x52800008, constant = 0xffff << 5;
constexpr Instruction move_register_to_w8 = 0x2a0003e8, source_register = 31 << 16;

// As in stubs_aarch64.S.
constexpr std::size_t to_resume_offsets[] = {48, 60};

Instruction branch_from(Address from, Address to) {
  return branch | ((to - from) / step & branch_distance);
}

// The stub looks at the number again, so a wrong guess here costs only time. A number that comes
// from the first argument is syscall()'s. Other registers mean a cancellation point, whose `svc`
// libc expects at its own address.
bool may_make_a_hooked_call(Address site, Range code) {
  const Address first = site - std::min(32 * step, site - code.start);
  for (Address at = site; at != first;) {
    const Instruction instruction = load<Instruction>(at -= step) & ~wide;
    if ((instruction & ~source_register) == move_register_to_w8)
      return instruction == move_register_to_w8;
    if ((instruction & ~constant) == move_constant_to_w8) {
      const Instruction number = (instruction & constant) >> 5;
      return number < is_hooked.size() && is_hooked[number];
    }
  }
  return false;
}

bool is_site(Address at, Range code) {
  // The no-op marks memfeed's own calls. musl's __unmapself unmaps the stack that a handler would
  // return on, and then exits.
  return load<Instruction>(at - step) != nop && may_make_a_hooked_call(at, code) &&
         (load<Instruction>(at + step) & ~wide) != (move_constant_to_w8 | SYS_exit << 5);
}

// PROT_BTI if the object's pages have it, which mprotect would otherwise take away.
int branch_protection_of(const dl_phdr_info& object) {
  // From Linux 5.8; the clusters' headers are older.
  constexpr std::uint32_t property_segment = 0x6474e553, features = 0xc0000000, feature_bti = 1;
  constexpr int processor_has_bti = 1 << 17, protect_bti = 0x10;
  constexpr Address note_header = 16;
  struct Property {
    std::uint32_t type, size, value;
  };
  if ((getauxval(AT_HWCAP2) & processor_has_bti) == 0) return 0;
  for (const ElfW(Phdr) & segment : std::span(object.dlpi_phdr, object.dlpi_phnum)) {
    if (segment.p_type != property_segment) continue;
    for (Address at = note_header; at + sizeof(Property) <= segment.p_filesz;) {
      const auto property = load<Property>(object.dlpi_addr + segment.p_vaddr + at);
      if (property.type == features) return (property.value & feature_bti) != 0 ? protect_bti : 0;
      at += (offsetof(Property, value) + property.size + 7) & -8;
    }
  }
  return 0;
}

// The other cores drop what they have fetched. Where this is denied, they do at their next
// interrupt or syscall.
void synchronize_cores() {
  os::call(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE);
  os::call(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE);
}

}  // namespace

const Address reach = Address{1} << 27;

void find_sites(Range code, Sites& sites) {
  for (Address at = (code.start & -step) + 2 * step; at + 2 * step <= code.end; at += step) {
    const auto instruction = load<Instruction>(at);
    if (instruction == svc) {
      if (is_site(at, code)) sites.add(at);
    } else if ((instruction & ~branch_distance) == branch) {
      const Address target = at + (static_cast<std::int32_t>(instruction << 6) >> 4);
      if (target % alignof(Stub) == 0 && !code.contains({target, target + 1}) && is_site(at, code))
        join_if_stub(target);
    }
  }
}

void link_stub(Stub& stub, Address site) {
  stub.resume = site + step;
  for (const std::size_t offset : to_resume_offsets) {
    const Instruction back = branch_from(reinterpret_cast<Address>(&stub) + offset, stub.resume);
    std::memcpy(&stub.code[offset], &back, sizeof back);
  }
}

const char* redirect(Address site, Address stub, const dl_phdr_info& object) {
  const Range bytes{site, site + step};
  const int executable = PROT_READ | PROT_EXEC | branch_protection_of(object);
  if (!protect(bytes, executable | PROT_WRITE)) return code_is_read_only;
  // Relaxed: what orders it for other cores' fetches is the cache maintenance below.
  __atomic_store_n(static_cast<Instruction*>(bytes.pointer()), branch_from(site, stub),
                   __ATOMIC_RELAXED);
  __builtin___clear_cache(reinterpret_cast<char*>(bytes.start), reinterpret_cast<char*>(bytes.end));
  synchronize_cores();
  return protect(bytes, executable) ? nullptr : code_is_read_only;
}

}  // namespace memfeed::sites
#endif
