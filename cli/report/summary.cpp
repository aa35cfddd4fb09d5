#include "cli/report/summary.hpp"

#include "cli/common/text.hpp"

namespace memfeed::cli {
namespace {

constexpr size_t most_rows = 10;

// Only a rate with no miss reads 100%.
std::string percent(double share) {
  return fmt::format("{:.1f}%", share < 1 ? std::min(share * 100, 99.9) : 100);
}

std::string hit_rate_text(const Totals& totals) {
  return totals.hits + totals.misses != 0 ? percent(totals.hit_rate()) : "none";
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

struct Measure {
  const char* name;
  double (*of)(const Rank&);  // More is worse.
  double least_gap;           // Smaller differences are of no interest.
  std::string (*text)(double);
};

std::string whole(double count) { return count_text(std::llround(count)); }

constexpr std::array<Measure, 5> measures{{
    {"hit rate", [](const Rank& rank) { return rank.misses != 0 ? 1 - rank.hit_rate() : 0; }, 0.05,
     [](double miss_rate) { return percent(1 - miss_rate); }},
    {"peak pinned", [](const Rank& rank) -> double { return rank.peak_bytes; }, 1 << 20,
     [](double bytes) { return bytes_text(std::llround(bytes)); }},
    {"invalidations", [](const Rank& rank) -> double { return rank.invalidations; }, 10, whole},
    {"evictions", [](const Rank& rank) -> double { return rank.evictions; }, 10, whole},
    {"time registering", [](const Rank& rank) { return rank.registering; }, 0.01, seconds_text},
}};

// Medians are used because an outlier drags a mean and a deviation after it.
Table outliers(const std::vector<Rank>& ranks) {
  std::multimap<double, std::vector<std::string>, std::greater<>> found;
  for (const Measure& measure : measures) {
    std::vector<double> values(ranks.size());
    std::ranges::transform(ranks, values.begin(), measure.of);
    const double middle = median(values);
    for (double& value : values) value = std::abs(value - middle);
    const double gap = std::max({5 * median(values), middle / 2, measure.least_gap});
    for (const Rank& rank : ranks) {
      const double value = measure.of(rank);
      if (value - middle <= gap) continue;
      found.insert(
          {(value - middle) / gap,
           {rank.name, rank.host, measure.name, measure.text(value), measure.text(middle)}});
    }
  }
  Table table{"Outlying ranks", "", "<<<>>", {"Rank", "Host", "Measure", "Its value", "Median"}};
  for (const auto& [distance, row] : found) {
    if (table.rows.size() < most_rows) table.rows.push_back(row);
  }
  if (found.size() > most_rows) table.note = fmt::format("And {} more.", found.size() - most_rows);
  if (found.empty()) table.note = ranks.size() < 3 ? "Too few ranks to compare." : "None.";
  return table;
}

Table sites(const Job& job, uint64_t invalidations) {
  std::multimap<uint64_t, const decltype(job.sites)::value_type*, std::greater<>> order;
  for (const auto& entry : job.sites) order.emplace(entry.second.invalidations, &entry);
  Table table{"Call sites that cause most invalidations",
              order.empty() ? "Nothing was invalidated." : "",
              ">>>><<",
              {"Count", "Share", "Changed", "Ranks", "Call", "Site"}};
  for (const auto& [count, entry] : order) {
    if (table.rows.size() == most_rows) break;
    const auto& [place, call] = entry->first;
    table.rows.push_back({count_text(count), percent(static_cast<double>(count) / invalidations),
                          bytes_text(entry->second.bytes), count_text(entry->second.traces),
                          call.empty() ? "unhooked" : call, place.empty() ? "unknown" : place});
    if (place.empty() && !call.empty()) table.note = "Trace with --stacks to see the sites.";
  }
  return table;
}

Table all_ranks(const std::vector<Rank>& ranks) {
  Table table{"All ranks",
              "",
              "<<>>>>>>>",
              {"Rank", "Host", "Hit rate", "Registrations", "Evictions", "Invalidations",
               "Peak pinned", "Limit", "Time saved"}};
  for (const Rank& rank : ranks) {
    table.rows.push_back({rank.name, rank.host, hit_rate_text(rank), count_text(rank.registrations),
                          count_text(rank.evictions), count_text(rank.invalidations),
                          bytes_text(rank.peak_bytes),
                          rank.limit != 0 ? bytes_text(rank.limit) : "", seconds_text(rank.saved)});
  }
  return table;
}

Totals add_up(const std::vector<Rank>& ranks) {
  Totals sum;
  for (const Rank& rank : ranks) {
    for (const auto count :
         {&Totals::hits, &Totals::misses, &Totals::registrations, &Totals::evictions,
          &Totals::invalidations, &Totals::freed_in_flight}) {
      sum.*count += rank.*count;
    }
    sum.registering += rank.registering;
    sum.saved += rank.saved;
  }
  return sum;
}

std::vector<std::string> warnings(const Job& job, const Totals& sum) {
  auto lines = job.incomplete;
  if (lines.size() > most_rows) {
    lines.resize(most_rows);
    lines.back() = fmt::format("{} more files are cut off or damaged.",
                               count_text(job.incomplete.size() - most_rows + 1));
  }
  if (job.lost != 0) {
    lines.push_back(count_text(job.lost) + " events were lost while tracing: counts may be low.");
  }
  if (sum.freed_in_flight != 0) {
    const Rank& worst = *std::ranges::max_element(job.ranks, {}, &Rank::freed_in_flight);
    lines.push_back(fmt::format("Buffers freed in flight: {}, most in {}. Run with --diagnose.",
                                count_text(sum.freed_in_flight), worst.name));
  }
  if (sum.registrations + sum.hits + sum.misses == 0) {
    lines.emplace_back("No cache was used. An MPI job needs --cache-verbs.");
  }
  return lines;
}

}  // namespace

Summary summarise(const Job& job) {
  const Totals sum = add_up(job.ranks);
  const Rank& highest = *std::ranges::max_element(job.ranks, {}, &Rank::peak_bytes);
  Summary summary;
  summary.start = std::ranges::min_element(job.ranks, {}, &Rank::start)->start;
  for (const Rank& rank : job.ranks) {
    summary.seconds = std::max(summary.seconds, rank.start - summary.start + rank.seconds);
  }
  summary.scope = fmt::format("{} rank{}, {}, {} events, of which {} are memory calls",
                              count_text(job.ranks.size()), job.ranks.size() == 1 ? "" : "s",
                              seconds_text(summary.seconds), count_text(job.events),
                              count_text(job.memory_events));
  summary.warnings = warnings(job, sum);
  summary.figures = {
      {"Hit rate", hit_rate_text(sum),
       fmt::format("{} hits, {} misses", count_text(sum.hits), count_text(sum.misses))},
      {"Time saved", seconds_text(sum.saved),
       fmt::format("estimated; {} registrations took {}", count_text(sum.registrations),
                   seconds_text(sum.registering))},
      {"Peak pinned", bytes_text(highest.peak_bytes),
       highest.limit != 0 ? fmt::format("of {}, in {}", bytes_text(highest.limit), highest.name)
                          : "nothing was registered"},
      {"Invalidations", count_text(sum.invalidations),
       fmt::format("and {} evictions", count_text(sum.evictions))}};
  summary.sites = sites(job, sum.invalidations);
  summary.outliers = outliers(job.ranks);
  summary.ranks = all_ranks(job.ranks);
  return summary;
}

}  // namespace memfeed::cli
