// What the report says about a job, ready for the terminal and for the page.
#pragma once

#include "cli/report/job.hpp"

namespace memfeed::cli {

struct Figure {
  std::string name, value, detail;
};

struct Table {
  std::string title, note;
  std::string alignment;  // '<' or '>' for each column.
  std::vector<std::string> headings;
  std::vector<std::vector<std::string>> rows{};
};

struct Summary {
  std::string scope;  // Ranks, time and events.
  double start = 0, seconds = 0;
  std::vector<std::string> warnings;
  std::vector<Figure> figures;
  Table sites, outliers, ranks;
};

Summary summarise(const Job& job);

std::string html_page(const Job& job, const Summary& summary);

}  // namespace memfeed::cli
