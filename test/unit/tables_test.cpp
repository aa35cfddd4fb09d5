// The parsers and the syscall table.
#include "interpose/syscalls.hpp"
#include "lib/mappings.hpp"
#include "lib/parse.hpp"
#include "test/support/catch.hpp"

using namespace memfeed;

TEST_CASE("sizes and counts are read as people type them") {
  constexpr std::uint64_t gib = 1 << 30;
  for (const char* text : {"2G", "2g", "2 GiB", "2GB", "2Gi", " \"2 gb\"\r\n", "2048M", "2.0G",
                           "2147483648", "2,147,483,648", "2147483648 bytes"}) {
    CAPTURE(text);
    CHECK(parse::bytes(text) == 2 * gib);
  }
  CHECK(parse::bytes("1.5G") == gib * 3 / 2);
  CHECK(parse::bytes("Unlimited") == parse::unlimited);
  CHECK(parse::count("10k") == 10'000U);
  for (const char* text : {"", "0", "-1", "G", "2X", "2GG", "1,5G", "1.5", "99999999999T", "2 G B",
                           "18446744073709551616", "0x10"}) {
    CAPTURE(text);
    CHECK_FALSE(parse::bytes(text));
  }
}

TEST_CASE("switches, sources and ranks are read") {
  CHECK(parse::on_or_off("OFF") == 0U);
  CHECK(parse::on_or_off(" Yes ") == 1U);
  CHECK_FALSE(parse::on_or_off("maybe"));
  CHECK(parse::sources("Symbols, userfaultfd") == 5U);
  CHECK(parse::sources("none") == 0U);
  CHECK_FALSE(parse::sources("sites,sitez"));
  CHECK(parse::ranks("4(x2),16,3") == 16U);
  CHECK_FALSE(parse::ranks("0"));
  CHECK_FALSE(parse::ranks("four"));
}

TEST_CASE("only readable private anonymous mappings are watchable") {
  const auto is_watchable = [](const std::string& rest) {
    const std::optional<Mapping> mapping = parse_maps_line("7f00-8f00 " + rest);
    REQUIRE(mapping);
    CHECK(mapping->range == Range{0x7f00, 0x8f00});
    return mapping->is_watchable();
  };
  CHECK(is_watchable("rw-p 00000000 00:00 0 "));
  CHECK(is_watchable("r--p 00000000 00:00 0        [heap]"));
  CHECK(is_watchable("rw-p 00000000 00:00 0        [anon:a pool]"));
  CHECK(is_watchable("rw-p 00000000 00:0f 1234     /anon_hugepage (deleted)"));
  CHECK_FALSE(is_watchable("rw-s 00000000 00:0f 1234     /anon_hugepage (deleted)"));
  CHECK_FALSE(is_watchable("rw-p 00000000 fe:01 1234     /anon_hugepage (deleted)"));
  CHECK_FALSE(is_watchable("---p 00000000 00:00 0 "));
  CHECK_FALSE(is_watchable("r--p 00000000 00:00 0        [vvar]"));
  CHECK_FALSE(is_watchable("rw-p 00000000 00:01 77       /memfd:[heap] (deleted)"));
  CHECK_FALSE(is_watchable("rw-s 00000000 00:01 0        /SYSV00000000 (deleted)"));
  CHECK_FALSE(parse_maps_line("7f00-8f00 rw-p"));
}

TEST_CASE("the syscall table finds each call's range") {
  const Address page = os::page_size(), at = Address{1} << 40;
  const auto threat = [](const Call& call, int index = 0) {
    return threats_of(call).events[index];
  };

  CHECK(threat({SYS_munmap, {at, 1}}).range == Range{at, at + page});
  CHECK(threat({SYS_munmap, {at, ~Address{0}}}).range == Range{at, top_of_memory});
  CHECK(threat({SYS_munmap, {~Address{0} - page, page}}).range.empty());
  CHECK(threat({SYS_madvise, {at, page, MADV_DONTFORK}}).range.empty());
  for (const Address advice : {4, 8, 9, 24, 26, 100, 102, 9999})
    CHECK(threat({SYS_madvise, {at, page, advice}}).cause == MEMFEED_CAUSE_DISCARD);
  CHECK(threat({SYS_mmap, {at, page, 0, MAP_ANONYMOUS}}).range.empty());
  CHECK(threat({SYS_mmap, {at, 1, 0, MAP_FIXED | MAP_HUGETLB | 30U << 26}}).range.size() ==
        1 << 30);
  CHECK(threat({SYS_mremap, {at, 4 * page, 1}}).range == Range{at + page, at + 4 * page});
  CHECK(threat({SYS_mremap, {at, page, 2 * page, MREMAP_FIXED, 2 * at}}, 1).range ==
        Range{2 * at, 2 * at + 2 * page});
  CHECK(threat({SYS_process_madvise, {0, 1, 1, MADV_DONTNEED}}).range == all_memory);

  // Whatever size of huge page the kernel uses, its rounding is covered.
  for (Address sizes = syscalls::huge_page_sizes; sizes != 0; sizes &= sizes - 1) {
    const Address size = sizes & -sizes;
    const Call over{SYS_mmap, {at + size, 1, 0, MAP_FIXED | MAP_HUGETLB}};
    CHECK(threat(over).range.hull(threat(over, 1).range) == Range{at + size, at + 2 * size});
  }

  const Call grow{SYS_mremap, {at, page, 3 * page, MREMAP_MAYMOVE}};
  CHECK(outcome_of(grow, threats_of(grow), at).fresh == Range{at + page, at + 3 * page});
  CHECK(outcome_of(grow, threats_of(grow), at).keeps_first);
  CHECK_FALSE(outcome_of(grow, threats_of(grow), 2 * at).keeps_first);
}
