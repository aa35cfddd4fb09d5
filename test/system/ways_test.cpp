// Each way, on each system that claims it, for a cache and for a feed.
#include "test/system/ways.hpp"

#include "test/support/subjects.hpp"

namespace memfeed::test {
namespace {

void check_cache(const Way& way) {
  Cache cache;
  require_level_of_system();
  cache.warm(map_apart(page), page);
  way.try_on(cache);
  // Only a call that bypasses the hooks may cost the process its level.
  if ((way.traits & (Way::hooked | Way::uncached)) != 0) require_level_of_system();
}

void check_feed(const Way& way) {
  Feed feed;
  require_level_of_system();
  const Scene scene = way.set_up();
  if ((way.traits & Way::uncached) != 0) {
    REQUIRE_RESULT(memfeed_watch(feed, scene.address, scene.length), -ENOTSUP);
    REQUIRE_OK(memfeed_watch(feed, map_apart(page), page));
    return;
  }
  REQUIRE_OK(memfeed_watch(feed, scene.address, scene.length));
  REQUIRE(feed.drain().empty());
  scene.change();
  REQUIRE(cover(feed.drain(), scene.address + scene.length - page, page));
}

bool add_cases(const std::string& group, const std::vector<Way>& ways) {
  for (const System& system : every_system()) {
    for (const Way& way : ways) {
      if (!way.is_claimed_by(system)) continue;
      const CaseOn cache({system}, group + "/cache/" + way.name, [way] { check_cache(way); });
      if (system.level == MEMFEED_LEVEL_OFF) continue;
      const CaseOn feed({system}, group + "/feed/" + way.name, [way] { check_feed(way); });
    }
  }
  return true;
}

const bool added = add_cases("ways", main_ways()) && add_cases("corners", further_ways());

}  // namespace
}  // namespace memfeed::test
