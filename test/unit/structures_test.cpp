// The page map, the index and the filter, each against a plain model.
#include <memory>
#include <random>
#include <set>
#include <vector>

#include "cache/index.hpp"
#include "lib/filter.hpp"
#include "test/support/catch.hpp"

using namespace memfeed;

namespace {

constexpr Address page = 4096;

struct Dice {
  std::mt19937_64 engine{7};
  std::size_t below(std::size_t limit) { return engine() % limit; }
  std::pair<std::size_t, std::size_t> span(std::size_t limit, std::size_t longest) {
    const std::size_t first = below(limit);
    return {first, std::min(limit, first + 1 + below(longest))};
  }
};

}  // namespace

TEST_CASE("the page map agrees with an array, across every level") {
  Dice dice;
  std::set<Address> cuts{0};
  while (cuts.size() < 200) {
    const Address near = Address{1 + dice.below(3)} << (12 + 6 * dice.below(6));
    cuts.insert(near + dice.below(3) * (page << 6 * dice.below(4)) + dice.below(2) * page);
  }
  const std::vector<Address> edges(cuts.begin(), cuts.end());
  std::vector<long*> model(edges.size() - 1);
  PageMap<long> map;
  long values[4];

  for (int round = 0; round < 5000; ++round) {
    const auto [first, last] = dice.span(model.size(), 30);
    long* value = dice.below(2) != 0 ? &values[dice.below(4)] : nullptr;
    REQUIRE(map.reserve());
    map.assign({edges[first], edges[last]}, value);
    std::fill(&model[first], &model[last - 1] + 1, value);

    const auto [from, to] = dice.span(model.size(), 10);
    long* expected = nullptr;
    for (std::size_t index = to; index-- > from;)
      if (model[index] != nullptr) expected = model[index];
    REQUIRE(map.first({edges[from], edges[to]}) == expected);
    REQUIRE(map.at(edges[from + 1] - 1) == model[from]);
    if (model[from] != nullptr)
      REQUIRE(map.guess_in(map.guess_block(edges[from]), edges[from]) == model[from]);
  }
}

TEST_CASE("the index gives each page the region that reaches farthest") {
  Dice dice;
  Index index;
  std::vector<std::unique_ptr<Region>> regions;
  const auto remove = [&](Region* region) {
    REQUIRE(index.remove(region) == nullptr);
    std::erase_if(regions, [&](const auto& each) { return each.get() == region; });
  };
  constexpr Address base = (Address{1} << 30) - 100 * page;

  for (int round = 0; round < 3000; ++round) {
    const auto [first, last] = dice.span(200, dice.below(20) != 0 ? 12 : 140);
    const Range pages{base + first * page, base + last * page};
    if (dice.below(5) == 0) {
      while (Region* region = index.first(pages)) remove(region);
      REQUIRE(std::ranges::none_of(regions, [&](auto& r) { return r->pages.overlaps(pages); }));
      continue;
    }
    while (Region* region = index.nested(pages)) remove(region);
    REQUIRE(std::ranges::none_of(
        regions, [&](auto& r) { return r->pages.contains(pages) || pages.contains(r->pages); }));
    regions.push_back(std::make_unique<Region>());
    regions.back()->pages = pages;
    REQUIRE(index.reserve());
    index.insert(regions.back().get());

    int wrong = 0;
    for (Address at = base; at < base + 200 * page; at += page) {
      const Region* best = nullptr;
      for (const auto& region : regions)
        if (region->pages.contains({at, at + 1}) &&
            (best == nullptr || region->pages.end > best->pages.end))
          best = region.get();
      wrong += index.at(at) != best ? 1 : 0;
    }
    REQUIRE(wrong == 0);
  }
}

TEST_CASE("the filter agrees with an array") {
  using Kind = Filter::Kind;
  Dice dice;
  const auto filter = std::make_unique<Filter>();
  std::vector<Kind> model(300, Kind::none);
  const auto pages = [](std::size_t first, std::size_t last) {
    return Range{first * page, last * page};
  };

  for (int round = 0; round < 20000; ++round) {
    const auto [first, last] = dice.span(model.size(), 12);
    const auto kind = static_cast<Kind>(dice.below(6));
    const bool only_unverify = dice.below(8) == 0;
    if (only_unverify) filter->unverify(pages(first, last));
    if (!only_unverify) REQUIRE(filter->set(pages(first, last), kind));
    for (std::size_t index = first; index < last; ++index)
      if (!only_unverify || (model[index] != Kind::none && model[index] != Kind::arena_top))
        model[index] = only_unverify ? Kind::unverified : kind;

    const auto [from, to] = dice.span(model.size(), 12);
    const Kind *begin = &model[from], *end = &model[to - 1] + 1;
    REQUIRE(filter->may_overlap(pages(from, to), filter->version()) ==
            std::any_of(begin, end, [](Kind each) { return each != Kind::none; }));
    const Kind least = dice.below(2) != 0 ? Kind::armed : Kind::verified;
    const Kind* run = std::find_if(begin, end, [&](Kind each) { return each >= least; });
    const Kind* after = std::find_if(run, end, [&](Kind each) { return each < least; });
    const Range found = filter->first_run(pages(from, to), least);
    REQUIRE(
        (run == end ? found.empty() : found == pages(run - model.data(), after - model.data())));
  }
}

TEST_CASE("a full filter goes on watching what it cannot split") {
  const auto filter = std::make_unique<Filter>();
  for (Address index = 0; index < Filter::capacity; ++index)
    filter->set({index * 4 * page, (index * 4 + 3) * page}, Filter::Kind::verified);
  CHECK_FALSE(filter->set({page, 2 * page}, Filter::Kind::none));
  CHECK(filter->may_overlap({0, page}, filter->version()));
  CHECK(filter->place_of({3 * page, 4 * page}, filter->version()) == Filter::Place::in_gap);
  CHECK(filter->first_run({0, 3 * page}, Filter::Kind::verified).empty());
  CHECK(filter->first_run({4 * page, 7 * page}, Filter::Kind::verified) ==
        Range{4 * page, 7 * page});
}

TEST_CASE("the filter says yes to a reader whose version is old") {
  const auto filter = std::make_unique<Filter>();
  const std::uint64_t version = filter->version();
  CHECK_FALSE(filter->may_overlap({0, page}, version));
  filter->set({8 * page, 9 * page}, Filter::Kind::verified);
  CHECK(filter->may_overlap({0, page}, version));
}
