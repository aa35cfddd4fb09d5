// `memfeed doctor`: chooses the allocator, and shows the examination as text or JSON.
#include <utility>

#include "cli/commands.hpp"
#include "cli/common/json.hpp"
#include "cli/common/process.hpp"
#include "cli/doctor/examine.hpp"

namespace memfeed::cli {
namespace {

constexpr std::array severities{"note", "warning", "error"};
constexpr std::array outcomes{"seen",        "not cached", "pages stay",
                              "unavailable", "missed",     "crashed"};
constexpr std::array<std::pair<const char*, unsigned>, 3> layers{
    {{"symbols", MEMFEED_SOURCE_SYMBOLS},
     {"sites", MEMFEED_SOURCE_SITES},
     {"userfaultfd", MEMFEED_SOURCE_USERFAULTFD}}};

// With RTLD_NOLOAD, ld.so searches as ever, and reports an error only if it finds nothing.
bool can_be_loaded(const std::string& library) {
  return dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD) != nullptr || dlerror() == nullptr;
}

void preload_allocator(const std::string& name) {
  constexpr auto libraries = std::to_array<std::pair<const char*, const char*>>({
      {"jemalloc", "libjemalloc.so.2"},
      {"tcmalloc", "libtcmalloc.so.4"},
      {"tcmalloc", "libtcmalloc_minimal.so.4"},
      {"mimalloc", "libmimalloc.so.3"},
      {"mimalloc", "libmimalloc.so.2"},
      {"tbb", "libtbbmalloc_proxy.so.2"},
  });
  unsetenv("LD_PRELOAD");
  if (name == "glibc") return;
  for (const auto& [allocator, library] : libraries) {
    if (name == allocator && can_be_loaded(library)) return preload(library);
  }
  if (!can_be_loaded(name)) {
    throw std::runtime_error{"cannot find the allocator " + name +
                             ": install it, or give the path of its library"};
  }
  preload(name.find('/') == std::string::npos ? name : std::filesystem::absolute(name).string());
}

template <class Items, class Function>
auto each(const Items& items, Function function) {
  using Result = std::decay_t<std::invoke_result_t<Function, decltype(items[0])>>;
  std::vector<Result> results(items.size());
  std::ranges::transform(items, results.begin(), function);
  return results;
}

void print_json(const Examination& found) {
  const auto layer = [&](const auto& layer) {
    return json_object("name", layer.first, "works", (found.status.sources & layer.second) != 0);
  };
  const auto device = [](const Device& device) {
    return json_object("name", device.name, "usable", device.error == 0);
  };
  const auto setting = [](const Setting& it) {
    return json_object("name", it.name, "value", it.value, "source", it.source, "valid", it.valid);
  };
  const auto way = [](const Tried& way) {
    return json_object("name", way.name, "outcome", outcomes[static_cast<size_t>(way.outcome)]);
  };
  const auto finding = [](const Finding& it) {
    return json_object("severity", severities[it.severity],  //
                       "problem", it.problem, "remedy", it.remedy);
  };
  const auto cache = found.cache.value_or(memfeed_cache_stats{});
  const auto tried = [&](const auto& value) { return found.cache ? to_json(value) : Json{}; };
  const rlim_t memlock = found.memlock.rlim_cur;
  const Json all = json_object(
      "version", memfeed_version(), "safe", found.safe(),                                 //
      "level", tried(memfeed_level_name(cache.level)), "reason", tried(cache.reason),     //
      "layers", tried(each(layers, layer)),                                               //
      "max_bytes", tried(cache.max_bytes), "max_regions", tried(cache.max_regions),       //
      "max_bytes_source", tried(cache.max_bytes_source),                                  //
      "max_regions_source", tried(cache.max_regions_source),                              //
      "memlock", memlock != RLIM_INFINITY ? to_json(memlock) : Json{"null"},              //
      "allocator", found.allocator, "patchers", found.patchers,                           //
      "devices", each(found.devices, device), "settings", each(found.settings, setting),  //
      "ways", each(found.ways, way), "findings", each(found.findings, finding));
  fmt::print("{}\n", all.text);
}

// A label, and a list that wraps.
void print_row(std::string_view label, const std::vector<std::string>& items) {
  std::string line;
  for (const std::string& item : items) {
    if (!line.empty() && line.size() + item.size() > 72) {
      fmt::print("  {:<21}{},\n", std::exchange(label, ""), std::exchange(line, ""));
    }
    line += (line.empty() ? "" : ", ") + printable(item);
  }
  fmt::print("  {:<21}{}\n", label, line.empty() ? "none" : line);
}

std::string limit_text(uint64_t limit, std::string (*text)(uint64_t)) {
  return limit > INT64_MAX ? "unlimited" : text(limit);
}

void print_value(std::string_view label, std::string_view value, std::string_view source) {
  print_row(label, {fmt::format("{} ({})", value, source)});
}

void print_caching(const Examination& found, const memfeed_cache_stats& cache) {
  print_value("byte limit", limit_text(cache.max_bytes, bytes_text), cache.max_bytes_source);
  print_value("region limit", limit_text(cache.max_regions, count_text), cache.max_regions_source);
  fmt::print("\nLevel {}: {}\n", memfeed_level_name(cache.level), +cache.reason);
  for (const auto& [name, bit] : layers) {
    print_row(name, {(found.status.sources & bit) != 0 ? "works" : "not in use"});
  }
  fmt::print("\nWays of changing pages, each tried in its own process\n");
  for (size_t outcome = 0; outcome < outcomes.size(); ++outcome) {
    std::vector<std::string> names;
    for (const Tried& way : found.ways) {
      if (static_cast<size_t>(way.outcome) == outcome) names.emplace_back(way.name);
    }
    if (!names.empty()) print_row(fmt::format("{} ({})", outcomes[outcome], names.size()), names);
  }
}

void print_text(const Examination& found) {
  fmt::print("memfeed {}\n", memfeed_version());
  print_row("allocator", {found.allocator});
  print_row("other patchers", found.patchers);
  print_row("RDMA devices", each(found.devices, &Device::name));
  print_row("memlock limit", {limit_text(found.memlock.rlim_cur, bytes_text)});
  if (found.cache) print_caching(found, *found.cache);
  fmt::print("\nSettings\n");
  for (const Setting& it : found.settings) print_value(it.name, it.value, it.source);
  for (const auto& [severity, problem, remedy] : found.findings) {
    fmt::print("\n{}: {}\n  remedy: {}\n", severities[severity], printable(problem), remedy);
  }
  fmt::print("\n{}\n",
             !found.safe() ? "Caching is not safe to use until the errors above are put right."
             : found.cache->level == MEMFEED_LEVEL_OFF ? "Caching is switched off, which is safe."
                                                       : "Caching is safe to use.");
}

}  // namespace

int doctor(const DoctorOptions& options) {
  if (!options.allocator.empty()) {
    preload_allocator(options.allocator);
    std::vector<std::string> again{std::filesystem::read_symlink("/proc/self/exe"), "doctor"};
    if (options.json) again.emplace_back("--json");
    execute(again);
  }
  const Examination found;
  (options.json ? print_json : print_text)(found);
  return found.safe() ? 0 : exit_failure;
}

}  // namespace memfeed::cli
