// The report as one HTML page. It has no script and loads nothing, and its policy forbids both.
#include "cli/common/text.hpp"
#include "cli/report/summary.hpp"
#include "cli/report_style.hpp"

namespace memfeed::cli {
namespace {

// The charts' plot area, in SVG units.
constexpr double left = 72, width = 880, top = 14;

std::string escaped(std::string_view text) {
  std::string html;
  for (const char c : printable(text)) {
    const bool special = std::string_view{"<>&\"'"}.find(c) != std::string_view::npos;
    html += special ? fmt::format("&#{};", int{c}) : std::string{c};
  }
  return html;
}

std::string element(std::string_view tag, std::string_view style, std::string_view text) {
  return fmt::format(R"(<{0} class="{1}">{2}</{0}>)", tag, style, escaped(text));
}

std::string table_html(const Table& table) {
  const auto row_html = [&](std::string_view tag, const std::vector<std::string>& row) {
    std::string html = "<tr>";
    for (size_t i = 0; i < row.size(); ++i) {
      html += element(tag, table.alignment[i] == '>' ? "number" : "text", row[i]);
    }
    return html + "</tr>\n";
  };
  std::string html;
  for (const auto& row : table.rows) html += row_html("td", row);
  if (!html.empty()) html = "<table>" + row_html("th", table.headings) + html + "</table>";
  return table.note.empty() ? html : html + element("p", "note", table.note);
}

std::string level_line(double y, std::string_view style, std::string_view label) {
  return fmt::format(
      R"(<path class="{}" d="M{} {:.1f}h{}"/><text class="y" x="{}" y="{:.1f}">{}</text>)", style,
      left, y, width, left - 8, y + 4, label);
}

std::string x_label(double x, double y, std::string_view label) {
  return fmt::format(R"(<text class="x" x="{:.1f}" y="{}">{}</text>)", x, y + 20, escaped(label));
}

std::string chart(double height, std::string_view title, std::string_view shapes) {
  return fmt::format(R"(<svg viewBox="0 0 980 {}" role="img" aria-label="{}">{}</svg>)",
                     top + height + 28, title, shapes);
}

std::string time_axis(double seconds, double y) {
  double step = std::pow(10, std::floor(std::log10(seconds / 8)));
  step *= seconds / step > 40 ? 10 : seconds / step > 16 ? 5 : 2;  // Three to eight steps.
  std::string labels;
  for (int i = 0; i * step <= seconds; ++i) {
    labels += x_label(left + width * i * step / seconds, y, seconds_text(i * step));
  }
  return labels;
}

// Limits are of one process, so the chart shows ranks and not their sum.
std::string pinned_chart(const Job& job, const Summary& summary) {
  constexpr double height = 240;
  constexpr int columns = 440;
  const Rank& fullest = *std::ranges::max_element(job.ranks, {}, &Rank::peak_bytes);
  if (fullest.peak_bytes == 0) return element("p", "note", "Nothing was pinned.");
  const auto peak = static_cast<double>(fullest.peak_bytes);
  const auto limit = static_cast<double>(fullest.limit);
  const bool limit_fits = limit <= 8 * peak;
  const double reach = limit_fits ? std::max(limit, peak) : peak;
  const double step = std::exp2(std::ceil(std::log2(std::max(reach / 5, 1.0))));
  const double scale = height / (step * std::ceil(reach / step));
  const auto y = [&](double bytes) { return top + height - bytes * scale; };

  const double seconds = std::max(summary.seconds, 1e-6);
  std::string shapes = time_axis(seconds, y(0));
  for (int i = 0; y(i * step) > top - 1; ++i) {
    shapes += level_line(y(i * step), "grid", bytes_text(static_cast<uint64_t>(i * step)));
  }
  std::string highest, middle;
  for (int column = 0; column < columns; ++column) {
    std::vector<double> pinned;
    for (const Rank& rank : job.ranks) {
      const double from = seconds * column / columns - (rank.start - summary.start);
      if (const auto bytes = rank.pinned.peak(from, from + seconds / columns)) {
        pinned.push_back(static_cast<double>(*bytes));
      }
    }
    if (pinned.empty()) pinned.push_back(0);
    std::ranges::sort(pinned);
    highest += fmt::format("V{:.1f}h{}", y(pinned.back()), width / columns);
    middle += fmt::format("V{:.1f}h{}", y(pinned[(pinned.size() - 1) / 2]), width / columns);
  }
  const bool several = job.ranks.size() > 1;
  shapes += fmt::format(R"(<path class="highest" d="M{} {}{}V{}"/>)", left, y(0), highest, y(0));
  if (several) shapes += fmt::format(R"(<path class="median" d="M{} {}{}"/>)", left, y(0), middle);
  if (limit_fits) shapes += level_line(y(limit), "limit", "");

  const auto limit_text = fmt::format("Limit of {}{}", bytes_text(fullest.limit),
                                      limit_fits ? "" : ", far above the chart");
  return fmt::format(R"(<p class="legend">{}{}{}</p>{})",
                     element("span", "highest", several ? "Highest rank" : "Pinned"),
                     several ? element("span", "median", "Median rank") : "",
                     element("span", "limit", limit_text), chart(height, "Pinned bytes", shapes));
}

// Where ranks outnumber the bars, a bar shows the lowest of its ranks.
std::string hit_rate_chart(const std::vector<Rank>& ranks) {
  constexpr double height = 110;
  std::string shapes;
  for (const int percent : {0, 50, 100}) {
    shapes += level_line(top + height * (100 - percent) / 100, "grid", fmt::format("{}%", percent));
  }
  const size_t group = (ranks.size() + 199) / 200, bars = (ranks.size() + group - 1) / group;
  const double pitch = width / bars, bar = std::min(pitch * 0.72, 56.0);
  for (size_t i = 0; i < bars; ++i) {
    const auto first = ranks.begin() + i * group;
    const Rank& lowest = *std::ranges::min_element(
        first, first + std::min(group, ranks.size() - i * group), {}, &Rank::hit_rate);
    const double x = left + pitch * (i + 0.5), tall = std::max(height * lowest.hit_rate(), 1.0);
    shapes += fmt::format(
        R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}"><title>{}: {:.1f}%</title></rect>)",
        x - bar / 2, top + height - tall, bar, tall, escaped(lowest.name), 100 * lowest.hit_rate());
    if (i % ((bars + 7) / 8) == 0) shapes += x_label(x, top + height, first->name.substr(0, 18));
  }
  return chart(height, "Hit rate by rank", shapes) +
         (group > 1 ? element("p", "note", fmt::format("A bar is the lowest of {} ranks.", group))
                    : "");
}

std::string section(std::string_view id, std::string_view title, std::string_view html) {
  return fmt::format("<section id=\"{}\"><h2>{}</h2>{}</section>\n", id, title, html);
}

}  // namespace

std::string html_page(const Job& job, const Summary& summary) {
  std::string body = element("p", "brand", "memfeed report") + element("h1", "", job.command) +
                     element("p", "note", summary.scope);
  for (const auto& warning : summary.warnings) body += element("p", "warning", warning);
  body += R"(<div class="figures">)";
  for (const auto& [name, value, detail] : summary.figures) {
    body += "<section>" + element("h2", "", name) + element("p", "value", value) +
            element("p", "note", detail) + "</section>";
  }
  body += "</div>\n" + section("pinned", "Pinned bytes over time", pinned_chart(job, summary)) +
          section("sites", summary.sites.title, table_html(summary.sites));
  if (job.ranks.size() > 1) {
    body += section("hits", "Hit rate by rank", hit_rate_chart(job.ranks)) +
            section("outliers", summary.outliers.title, table_html(summary.outliers));
  }
  body += fmt::format(
      R"(<section id="ranks"><details{}><summary>{}</summary>{}</details></section>)",
      job.ranks.size() <= 16 ? " open" : "", summary.ranks.title, table_html(summary.ranks));
  return fmt::format(R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>memfeed report: {}</title>
<style>{}</style></head>
<body><main>{}
<p class="note">Time saved is each rank's hits times its median time for a registration.</p>
</main></body></html>
)",
                     escaped(job.command), report_style, body);
}

}  // namespace memfeed::cli
