// The command line.
#include <memfeed/base.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "cli/commands.hpp"
#include "cli/common/text.hpp"

namespace memfeed::cli {
namespace {

std::string not_empty(const std::string& value) { return value.empty() ? "it is empty" : ""; }

void add_launch_options(CLI::App& app, RunOptions& options) {
  app.add_flag("--cache-verbs", options.cache_verbs,
               "Cache under ibv_reg_mr, with the MPI libraries' own caches off");
  app.add_flag("--stats", options.stats, "Print the caches' totals on stderr at exit");
  app.add_flag("--diagnose", options.diagnose,
               "When a buffer is freed in flight, print who acquired it and who freed it");
  app.add_option("COMMAND", "The program and its arguments, after --");
}

// Where the program of `run` or `trace` begins: after "--", or at the first word that is no option.
char** find_command(char** word, char** end) {
  using namespace std::string_view_literals;
  if (end - word < 2 || (word[1] != "run"sv && word[1] != "trace"sv)) return end;
  for (word += 2; word != end && **word == '-'; ++word) {
    if (*word == "--"sv) return word + 1;
    if ((*word == "-o"sv || *word == "--output"sv) && word + 1 != end) ++word;
  }
  return word;
}

int dispatch(int argc, char** argv) {
  RunOptions run_options;
  DoctorOptions doctor_options;
  ReportOptions report_options;

  CLI::App app{"Runs, checks and traces programs under memfeed's registration cache.", "memfeed"};
  app.set_version_flag("--version", std::string{"memfeed "} + memfeed_version());
  app.require_subcommand(0, 1);
  app.footer(R"(Examples:
  memfeed doctor
  mpirun memfeed run --cache-verbs -- ./app
  mpirun memfeed trace --cache-verbs --stacks -o job.json -- ./app
  memfeed report job.*.json

See `memfeed SUBCOMMAND --help` and `man memfeed`.)");

  auto& run_app = *app.add_subcommand("run", "Run a program with memfeed preloaded");
  add_launch_options(run_app, run_options);
  run_app.footer(R"(Examples:
  mpirun -x LD_PRELOAD=libjemalloc.so.2 memfeed run --cache-verbs --stats -- ./app
  memfeed run --diagnose -- ./app input.dat)");

  auto& doctor_app = *app.add_subcommand("doctor", "Try whether caching is safe on this system");
  doctor_app
      .add_option("--allocator", doctor_options.allocator,
                  "glibc, jemalloc, tcmalloc, mimalloc, tbb, or a library to preload")
      ->type_name("NAME")
      ->check(not_empty);
  doctor_app.add_flag("--json", doctor_options.json, "Print JSON");
  doctor_app.footer(R"(Examples:
  memfeed doctor --allocator jemalloc
  srun memfeed doctor --json)");

  auto& trace_app = *app.add_subcommand("trace", "Record a program's memory events for Perfetto");
  trace_app.add_option("-o,--output", run_options.trace_file, "Rank 3 writes FILE.3.json")
      ->type_name("FILE.json")
      ->required()
      ->check(not_empty);
  trace_app.add_flag("--stacks", run_options.stacks, "Record each event's stack");
  add_launch_options(trace_app, run_options);
  trace_app.footer(R"(Examples:
  memfeed trace --stacks -o sort.json -- sort big.txt
  mpirun memfeed trace --cache-verbs -o job.json -- ./app)");

  auto& report_app = *app.add_subcommand("report", "Merge traces into a summary and an HTML page");
  report_app.add_option("-o,--output", report_options.page, "Where the page goes")
      ->type_name("PAGE")
      ->capture_default_str()
      ->check(not_empty);
  report_app.add_option("FILE", report_options.files, "Traces")->required()->type_name("");
  report_app.footer("Example:\n  memfeed report -o job.html job.*.json");

  // The program's own words bypass the parser, which would split one such as "[a,b]".
  char** const command = find_command(argv, argv + argc);
  run_options.command.assign(command, argv + argc);
  try {
    app.parse(static_cast<int>(command - argv), argv);
    if (app.get_subcommands().empty()) throw CLI::RequiredError::Subcommand(1);
    if ((run_app || trace_app) && run_options.command.empty()) throw CLI::RequiredError{"COMMAND"};
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : exit_usage;
  }

  try {
    if (doctor_app) return doctor(doctor_options);
    if (report_app) return report(report_options);
    run(run_options);
  } catch (const std::exception& error) {
    say("{}", error.what());
    return run_app || trace_app ? exit_own_failure : exit_failure;
  }
}

}  // namespace
}  // namespace memfeed::cli

// NOLINTNEXTLINE(bugprone-exception-escape): only a mistake in the options above would throw.
int main(int argc, char** argv) { return memfeed::cli::dispatch(argc, argv); }
