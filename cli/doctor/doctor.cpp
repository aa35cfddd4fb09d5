// `memfeed doctor`: chooses the allocator, and shows the examination as text or JSON.
#include <dlfcn.h>
#include <fmt/core.h>

#include <array>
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

const char* source_of(const Setting& setting) {
  return setting.value != nullptr ? "environment" : "default";
}

void print_json(const Examination& found, bool safe) {
  Json json;
  const auto objects = [&](const char* name, const auto& items, auto fields) {
    json.key(name);
    json.array(items, [&](const auto& item) { json.object([&] { fields(item); }); });
  };
  json.object([&] {
    json.text("version", memfeed_version());
    json.boolean("safe", safe);
    if (const auto& cache = found.cache) {
      json.text("level", memfeed_level_name(cache->level));
      json.text("reason", cache->reason);
      objects("layers", layers, [&](const auto& layer) {
        json.text("name", layer.first);
        json.boolean("works", (found.sources & layer.second) != 0);
      });
      json.number("max_bytes", cache->max_bytes);
      json.text("max_bytes_source", cache->max_bytes_source);
      json.number("max_regions", cache->max_regions);
      json.text("max_regions_source", cache->max_regions_source);
    }
    found.memlock ? json.number("memlock", *found.memlock) : json.null("memlock");
    json.text("allocator", found.allocator);
    json.key("patchers");
    json.texts(found.patchers);
    objects("devices", found.devices, [&](const Device& device) {
      json.text("name", device.name);
      json.boolean("usable", device.error == 0);
    });
    objects("settings", found.settings, [&](const Setting& setting) {
      json.text("name", setting.name);
      json.text("value", setting.value != nullptr ? setting.value : setting.fallback);
      json.text("source", source_of(setting));
      json.boolean("valid", setting.valid);
    });
    objects("ways", found.ways, [&](const Tried& way) {
      json.text("name", way.name);
      json.text("outcome", outcomes[static_cast<size_t>(way.outcome)]);
    });
    objects("findings", found.findings, [&](const Finding& finding) {
      json.text("severity", severities[static_cast<size_t>(finding.severity)]);
      json.text("problem", finding.problem);
      json.text("remedy", finding.remedy);
    });
  });
  fmt::print("{}\n", json.view());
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

void print_caching(const Examination& found, const memfeed_cache_stats& cache) {
  const auto limit = [](uint64_t value, auto text, const char* source) {
    return fmt::format("{} ({})", value > INT64_MAX ? "unlimited" : text(value), source);
  };
  print_row("byte limit", {limit(cache.max_bytes, bytes_text, cache.max_bytes_source)});
  print_row("region limit", {limit(cache.max_regions, count_text, cache.max_regions_source)});
  fmt::print("\nLevel {}: {}\n", memfeed_level_name(cache.level), +cache.reason);
  for (const auto& [name, bit] : layers) {
    print_row(name, {(found.sources & bit) != 0 ? "works" : "not in use"});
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

void print_text(const Examination& found, bool safe) {
  fmt::print("memfeed {}\n", memfeed_version());
  print_row("allocator", {found.allocator});
  print_row("other patchers", found.patchers);
  std::vector<std::string> devices(found.devices.size());
  std::ranges::transform(found.devices, devices.begin(), &Device::name);
  print_row("RDMA devices", devices);
  print_row("memlock limit", {found.memlock ? bytes_text(*found.memlock) : "unlimited"});
  if (found.cache) print_caching(found, *found.cache);
  fmt::print("\nSettings\n");
  for (const Setting& setting : found.settings) {
    const char* value = setting.value != nullptr ? setting.value : setting.fallback;
    print_row(setting.name, {fmt::format("{} ({})", value, source_of(setting))});
  }
  for (const auto& [severity, problem, remedy] : found.findings) {
    fmt::print("\n{}: {}\n  remedy: {}\n", severities[static_cast<size_t>(severity)],
               printable(problem), remedy);
  }
  fmt::print("\n{}\n", !safe ? "Caching is not safe to use until the errors above are put right."
                       : found.cache->level == MEMFEED_LEVEL_OFF
                           ? "Safe to use, but nothing will be cached."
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
  const Examination found = examine();
  const bool safe = std::ranges::count(found.findings, Severity::error, &Finding::severity) == 0;
  (options.json ? print_json : print_text)(found, safe);
  return safe ? 0 : exit_failure;
}

}  // namespace memfeed::cli
