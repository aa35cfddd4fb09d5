// A site is a five-byte instruction directly before `syscall`. Replacing just that one by a jump
// moves no code, so it is safe while other threads run.
#include <Zydis/Zydis.h>
#include <cpuid.h>
#include <emmintrin.h>

#include <array>
#include <bit>
#include <csignal>
#include <cstring>

#include "interpose/sites.hpp"

extern "C" {
extern const unsigned char memfeed_stub_template[];
void memfeed_site_entry();
constinit bool memfeed_has_xsave = false;
}

namespace memfeed::sites {
namespace {

using Instruction = std::array<unsigned char, 5>;
constexpr Address jump_size = sizeof(Instruction), syscall_size = 2, cache_line = 64;
constexpr unsigned char move_to_eax = 0xb8, jump = 0xe9;
constexpr Instruction load_sixth_argument{0x4c, 0x8b, 0x4c, 0x24, 0x08};  // in syscall()

// Changes with the layout of Stub or Call.
constexpr std::uint64_t stub_signature = 0x3164'6565'666d'656d;

// As in stubs_x86_64.S.
struct alignas(128) Stub {
  Instruction replaced;
  unsigned char code[59];
  Instruction to_resume, to_syscall;
  alignas(8) std::uint64_t unused;
  const bool* hooked;
  Address resume;
  Root* root;
  void (*entry)();
  std::uint64_t signature;
};
static_assert(offsetof(Stub, to_resume) == 64 && offsetof(Stub, hooked) == 88);

constexpr auto is_hooked = [] {
  std::array<bool, 512> table{};
  for (const HookedSyscall& hooked : hooked_syscalls) table[hooked.number] = true;
  return table;
}();

const char* const code_is_read_only = "the system refuses writable code";

template <class T>
T load(Address address) {
  T value;
  std::memcpy(&value, reinterpret_cast<const void*>(address), sizeof value);
  return value;
}

Instruction jump_from(Address from, Address to) {
  Instruction instruction{jump};
  const auto distance = static_cast<std::int32_t>(to - (from + jump_size));
  std::memcpy(&instruction[1], &distance, sizeof distance);
  return instruction;
}

// Decoding falls into step within a few instructions, wherever it starts; so two runs from
// different places that both arrive here show that these bytes are not part of something else.
bool starts_an_instruction(Address site, Range code) {
  ZydisDecoder decoder;
  ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  ZydisDecoderEnableMode(&decoder, ZYDIS_DECODER_MODE_MINIMAL, ZYAN_TRUE);
  return std::ranges::all_of(std::array<Address, 2>{96, 61}, [&](Address run_up) {
    Address at = site - std::min(run_up, site - code.start);
    for (ZydisDecodedInstruction decoded; at < site;) {
      const ZyanStatus status = ZydisDecoderDecodeInstruction(
          &decoder, nullptr, reinterpret_cast<const void*>(at), code.end - at, &decoded);
      at += ZYAN_SUCCESS(status) ? decoded.length : 1;
    }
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

bool protect(Range bytes, int protection) {
  const Range pages = os::pages_of(bytes);
  return os::call(SYS_mprotect, pages.start, pages.size(), protection) == 0;
}

// Writes bytes that lie within one cache line, in a single store.
void store_code(Address at, const unsigned char* bytes, std::size_t count) {
  const Address start = std::min(at, (at | (cache_line - 1)) - 7);
  auto word = load<std::uint64_t>(start);
  std::memcpy(reinterpret_cast<char*>(&word) + (at - start), bytes, count);
  asm volatile("movq %1, (%0)" : : "r"(start), "r"(word) : "memory");
}

const char* redirect(Address site, Address stub) {
  const Instruction instruction = jump_from(site, stub);
  const Range bytes{site, site + jump_size};
  const std::size_t head = std::min(jump_size, cache_line - site % cache_line);
  if (head == 1 && !is_only_thread()) return "a syscall site cannot be patched while threads run";

  // Taking the right to write away interrupts the other cores, which makes them fetch again.
  const auto write = [&](Address at, const unsigned char* from, std::size_t count) {
    if (!protect(bytes, PROT_READ | PROT_WRITE | PROT_EXEC)) return false;
    store_code(at, from, count);
    return protect(bytes, PROT_READ | PROT_EXEC);
  };
  if (head < jump_size) {
    // Two stores are needed, so other threads spin on the first half while the second changes.
    constexpr unsigned char jump_to_itself[] = {0xeb, 0xfe};
    if ((head > 1 && !write(site, jump_to_itself, 2)) ||
        !write(site + head, &instruction[head], jump_size - head))
      return code_is_read_only;
  }
  return write(site, instruction.data(), head) ? nullptr : code_is_read_only;
}

// The stub, of any copy of memfeed, that a site already jumps to.
const Stub* stub_behind(Address site, Range code) {
  const Address target = site + jump_size + load<std::int32_t>(site + 1);
  if (target % alignof(Stub) != 0 || !starts_an_instruction(site, code) ||
      os::has_hole(os::pages_of({target, target + 1})))
    return nullptr;
  const auto* stub = reinterpret_cast<const Stub*>(target);
  return stub->signature == stub_signature ? stub : nullptr;
}

void fill_stub(Stub& stub, Address site) {
  std::memcpy(&stub, memfeed_stub_template, sizeof stub);
  stub.replaced = load<Instruction>(site);
  stub.resume = site + jump_size + syscall_size;
  stub.to_resume = jump_from(reinterpret_cast<Address>(&stub.to_resume), stub.resume);
  stub.to_syscall = jump_from(reinterpret_cast<Address>(&stub.to_syscall), site + jump_size);
  stub.hooked = is_hooked.data();
  stub.root = &root();
  stub.entry = memfeed_site_entry;
  stub.signature = stub_signature;
}

}  // namespace

const char* patch(Range code) {
  Address sites[512];
  std::size_t count = 0;
  for_each_syscall(code, [&](Address syscall) {
    const Address site = syscall - jump_size;
    const auto instruction = load<Instruction>(site);
    const auto number = load<std::uint32_t>(site + 1);
    if (instruction[0] == jump) {
      if (const Stub* stub = stub_behind(site, code)) join(*stub->root);
    } else if (instruction == load_sixth_argument ||
               (instruction[0] == move_to_eax && number < is_hooked.size() && is_hooked[number])) {
      if (count < std::size(sites) && starts_an_instruction(site, code)) sites[count++] = site;
    }
  });
  if (count == 0) return nullptr;

  const Range memory = map_near(code, count * sizeof(Stub), Address{1} << 31);
  if (memory.empty()) return "there is no free address near libc";
  auto* stubs = static_cast<Stub*>(memory.pointer());
  for (std::size_t index = 0; index < count; ++index) fill_stub(stubs[index], sites[index]);
  if (!protect(memory, PROT_READ | PROT_EXEC)) {
    os::unmap(stubs, memory.size());
    return code_is_read_only;
  }

  // A handler must not find its own thread's site half written.
  const std::uint64_t all_signals = ~std::uint64_t{0};
  std::uint64_t blocked_before = 0;
  os::call(SYS_rt_sigprocmask, SIG_SETMASK, &all_signals, &blocked_before, sizeof all_signals);
  const char* why_not = nullptr;
  for (std::size_t index = 0; index < count; ++index)
    if (const char* failure = redirect(sites[index], reinterpret_cast<Address>(&stubs[index])))
      why_not = failure;
  os::call(SYS_rt_sigprocmask, SIG_SETMASK, &blocked_before, nullptr, sizeof all_signals);
  return why_not;
}

// Before any site can need it. The shim's callers do not care which registers are saved.
[[gnu::constructor(101)]] static void ask_for_xsave() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __cpuid(1, eax, ebx, ecx, edx);
  memfeed_has_xsave = (ecx & bit_OSXSAVE) != 0;
}

}  // namespace memfeed::sites
