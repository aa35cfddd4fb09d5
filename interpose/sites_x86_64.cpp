// A site is a five-byte instruction directly before `syscall`. Replacing just that one by a jump
// moves no code, so it is safe while other threads run.
#include <cpuid.h>
#include <emmintrin.h>

#include <bit>

#include "interpose/decoder.hpp"
#include "interpose/patch.hpp"

extern "C" {
constinit bool memfeed_has_xsave = false;
}

namespace memfeed::sites {
namespace {

using Instruction = std::array<unsigned char, 5>;
constexpr Address jump_size = sizeof(Instruction), syscall_size = 2, cache_line = 64;
constexpr unsigned char move_to_eax = 0xb8, jump = 0xe9;
constexpr Instruction load_sixth_argument{0x4c, 0x8b, 0x4c, 0x24, 0x08};  // in syscall()

// As in stubs_x86_64.S.
constexpr std::size_t to_syscall_offset = 64;

Instruction jump_from(Address from, Address to) {
  Instruction instruction{jump};
  const auto distance = static_cast<std::int32_t>(to - (from + jump_size));
  std::memcpy(&instruction[1], &distance, sizeof distance);
  return instruction;
}

// Decoding falls into step within a few instructions, wherever it starts; so two runs from
// different places that both arrive here show that these bytes are not part of something else.
bool starts_an_instruction(Address site, Range code) {
  return std::ranges::all_of(std::array<Address, 2>{96, 61}, [&](Address run_up) {
    Address at = site - std::min(run_up, site - code.start);
    while (at < site) at += std::max<Address>(instruction_size({at, code.end}), 1);
    return at == site;
  });
}

template <class Visit>
void for_each_syscall(Range code, Visit visit) {
  const auto bytes_equal = [](Address at, char value) {
    return _mm_cmpeq_epi8(load<__m128i>(at), _mm_set1_epi8(value));
  };
  Address at = code.start + jump_size;
  for (; at + 17 <= code.end; at += 16) {
    auto found = static_cast<unsigned>(
        _mm_movemask_epi8(_mm_and_si128(bytes_equal(at, 0x0f), bytes_equal(at + 1, 0x05))));
    for (; found != 0; found &= found - 1) visit(at + std::countr_zero(found));
  }
  for (; at + syscall_size <= code.end; ++at)
    if (load<std::uint16_t>(at) == 0x050f) visit(at);
}

// musl's __unmapself unmaps the stack that a handler would return on, and then exits.
bool is_followed_by_exit(Address syscall, Range code) {
  constexpr char exit[] = {'\xb8', SYS_exit, 0, 0, 0, 0x0f, 0x05};
  const Range after = code.clip({syscall + syscall_size, syscall + 16});
  return memmem(after.pointer(), after.size(), exit, sizeof exit) != nullptr;
}

// How many of a site's bytes lie in its first cache line.
std::size_t head_of(Address site) { return std::min(jump_size, cache_line - site % cache_line); }

// Other threads see the pages before or after, never between. Profilers no longer know which file
// those pages came from, so this is the last resort.
bool replace_pages(Address site, const Instruction& instruction) {
  const Range pages = os::pages_of({site, site + jump_size});
  auto* copy = static_cast<unsigned char*>(os::map(pages.size()));
  if (copy == nullptr) return false;
  std::memcpy(copy, pages.pointer(), pages.size());
  std::ranges::copy(instruction, copy + (site - pages.start));
  const bool moved = os::call(SYS_mprotect, copy, pages.size(), PROT_READ | PROT_EXEC) == 0 &&
                     !os::failed(os::call(SYS_mremap, copy, pages.size(), pages.size(),
                                          MREMAP_MAYMOVE | MREMAP_FIXED, pages.start));
  if (!moved) os::unmap(copy, pages.size());
  return moved;
}

// Writes bytes that lie within one cache line, in a single store.
void store_code(Address at, const unsigned char* bytes, std::size_t count) {
  const Address start = std::min(at, (at | (cache_line - 1)) - 7);
  auto word = load<std::uint64_t>(start);
  std::memcpy(reinterpret_cast<char*>(&word) + (at - start), bytes, count);
  asm volatile("movq %1, (%0)" : : "r"(start), "r"(word) : "memory");
}

}  // namespace

const Address reach = Address{1} << 31;

void find_sites(Range code, Sites& sites) {
  for_each_syscall(code, [&](Address syscall) {
    const Address site = syscall - jump_size;
    const auto instruction = load<Instruction>(site);
    const auto number = load<std::uint32_t>(site + 1);
    // Not worth replacing pages for: the ioctl that matters begins an aligned function.
    if (number == SYS_ioctl && head_of(site) == 1) return;
    if (instruction[0] == jump) {
      if (starts_an_instruction(site, code)) join_if_stub(syscall + load<std::int32_t>(site + 1));
    } else if (instruction == load_sixth_argument ||
               (instruction[0] == move_to_eax && number < is_hooked.size() && is_hooked[number])) {
      if (starts_an_instruction(site, code) && !is_followed_by_exit(syscall, code)) sites.add(site);
    }
  });
}

void link_stub(Stub& stub, Address site) {
  unsigned char* to_syscall = &stub.code[to_syscall_offset];
  stub.resume = site + jump_size + syscall_size;
  std::ranges::copy(load<Instruction>(site), stub.code);
  std::ranges::copy(jump_from(reinterpret_cast<Address>(to_syscall), site + jump_size), to_syscall);
}

const char* redirect(Address site, Address stub, const dl_phdr_info& /*object*/) {
  const Instruction instruction = jump_from(site, stub);
  const Range bytes{site, site + jump_size};
  const std::size_t head = head_of(site);
  if (head == 1) return replace_pages(site, instruction) ? nullptr : code_is_read_only;

  // Taking the right to write away interrupts the other cores, which makes them fetch again.
  const auto write = [&](Address at, const unsigned char* from, std::size_t count) {
    if (!protect(bytes, PROT_READ | PROT_WRITE | PROT_EXEC)) return false;
    store_code(at, from, count);
    return protect(bytes, PROT_READ | PROT_EXEC);
  };
  if (head < jump_size) {
    // Two stores are needed, so other threads spin on the first half while the second changes.
    constexpr unsigned char jump_to_itself[] = {0xeb, 0xfe};
    if (!write(site, jump_to_itself, 2) ||
        !write(site + head, &instruction[head], jump_size - head))
      return code_is_read_only;
  }
  return write(site, instruction.data(), head) ? nullptr : code_is_read_only;
}

// Before any site can need it. The shim's callers do not care which registers are saved.
[[gnu::constructor(101)]] static void ask_for_xsave() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __cpuid(1, eax, ebx, ecx, edx);
  memfeed_has_xsave = (ecx & bit_OSXSAVE) != 0;
}

}  // namespace memfeed::sites
