// `memfeed report`: the summary on the terminal, and the page in a file.
#include <filesystem>
#include <fstream>

#include "cli/commands.hpp"
#include "cli/common/text.hpp"
#include "cli/report/summary.hpp"

namespace memfeed::cli {
namespace {

void print_table(Table table) {
  fmt::print("\n{}\n", table.title);
  if (!table.rows.empty()) table.rows.insert(table.rows.begin(), table.headings);
  std::vector<size_t> widths(table.headings.size());
  for (auto& row : table.rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = printable(row[i]);
      widths[i] = std::max(widths[i], row[i].size());
    }
  }
  if (table.alignment.back() == '<') widths.back() = 1;
  for (const auto& row : table.rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      fmt::print(fmt::runtime(table.alignment[i] == '<' ? "  {:<{}}" : "  {:>{}}"), row[i],
                 widths[i]);
    }
    fmt::print("\n");
  }
  if (!table.note.empty()) fmt::print("  {}\n", table.note);
}

}  // namespace

int report(const ReportOptions& options) {
  // `report -o job.*.json` would put the page in place of the first trace.
  std::error_code absent;
  if (options.page.ends_with(".json") || std::ranges::any_of(options.files, [&](const auto& file) {
        return std::filesystem::equivalent(file, options.page, absent);
      })) {
    throw std::runtime_error{options.page + " looks like a trace: -o names the HTML page"};
  }
  const Job job = read_job(options.files);
  const Summary summary = summarise(job);

  fmt::print("{}\n{}\n\n", printable(job.command), summary.scope);
  for (const auto& [name, value, detail] : summary.figures) {
    fmt::print("  {:<14}{:>10}  {}\n", name, value, printable(detail));
  }
  print_table(summary.sites);
  print_table(summary.outliers);
  if (!summary.warnings.empty()) fmt::print("\n");
  for (const auto& warning : summary.warnings) fmt::print("Warning: {}\n", printable(warning));

  std::ofstream page{options.page};
  if (!(page << html_page(job, summary) << std::flush)) throw_errno("cannot write " + options.page);
  fmt::print("\nThe page is {}\n", printable(options.page));
  return 0;
}

}  // namespace memfeed::cli
