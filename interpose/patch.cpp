// Gives each site of a segment a stub, and redirects it there.
#include "interpose/patch.hpp"

extern "C" {
extern const unsigned char memfeed_stub_template[];
void memfeed_site_entry();
}

namespace memfeed::sites {
namespace {

// Changes with the layout of Stub or Call.
constexpr std::uint64_t stub_signature = 0x3164'6565'666d'656d;

// Zeroed, writable memory within reach of all of `code`; empty on failure.
Range map_near(Range code, std::size_t size) {
  // The kernel's own choice is usually near. Below an executable is better than above, where its
  // heap grows.
  const Address stride = std::min(reach / 64, Address{1} << 20);
  const Address base = code.start & -stride;
  for (Address attempt = 0; attempt < 2 * (reach / stride); ++attempt) {
    const Address distance = attempt % (reach / stride) * stride;
    const bool below = attempt < reach / stride;
    if (below && distance >= base) continue;
    const Address hint = attempt == 0 ? 0 : below ? base - distance : base + reach - distance;
    const long result =
        os::call(SYS_mmap, hint, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (os::failed(result)) return {};
    const Range memory{static_cast<Address>(result), static_cast<Address>(result) + size};
    if (memory.hull(code).size() < reach) return memory;
    os::unmap(memory.pointer(), size);
  }
  return {};
}

void fill_stub(Stub& stub, Address site) {
  std::memcpy(stub.code, memfeed_stub_template, sizeof stub.code);
  link_stub(stub, site);
  stub.hooked = is_hooked.data();
  stub.root = &root();
  stub.entry = memfeed_site_entry;
  stub.signature = stub_signature;
}

}  // namespace

bool protect(Range bytes, int protection) {
  const Range pages = os::pages_of(bytes);
  return os::call(SYS_mprotect, pages.start, pages.size(), protection) == 0;
}

void join_if_stub(Address target) {
  if (target % alignof(Stub) != 0 || os::has_hole(os::pages_of({target, target + 1}))) return;
  const auto* stub = reinterpret_cast<const Stub*>(target);
  if (stub->signature == stub_signature) join(*stub->root);
}

const char* patch(Range code, const dl_phdr_info& object) {
  Sites sites;
  find_sites(code, sites);
  if (sites.count == 0) return nullptr;

  const Range memory = map_near(code, sites.count * sizeof(Stub));
  if (memory.empty()) return "there is no free address near libc";
  auto* stubs = static_cast<Stub*>(memory.pointer());
  for (std::size_t index = 0; index < sites.count; ++index)
    fill_stub(stubs[index], sites.addresses[index]);
  __builtin___clear_cache(reinterpret_cast<char*>(memory.start),
                          reinterpret_cast<char*>(memory.end));
  if (!protect(memory, PROT_READ | PROT_EXEC)) {
    os::unmap(stubs, memory.size());
    return code_is_read_only;
  }

  const char* why_not = nullptr;
  for (std::size_t index = 0; index < sites.count; ++index) {
    const auto stub = reinterpret_cast<Address>(&stubs[index]);
    if (const char* failure = redirect(sites.addresses[index], stub, object)) why_not = failure;
  }
  return why_not;
}

}  // namespace memfeed::sites
