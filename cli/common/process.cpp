#include "cli/common/process.hpp"

#include <fcntl.h>
#include <gelf.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <charconv>
#include <cstring>
#include <sstream>

#include "cli/common/text.hpp"

namespace memfeed::cli {
namespace {

namespace fs = std::filesystem;

std::optional<unsigned> first_number(std::initializer_list<const char*> variables) {
  for (const char* variable : variables) {
    const char* text = std::getenv(variable);
    if (text == nullptr) continue;
    const char* const end = text + std::strlen(text);
    unsigned number = 0;
    const auto [stop, error] = std::from_chars(text, end, number);
    if (error == std::errc{} && stop == end) return number;
  }
  return std::nullopt;
}

// ld.so splits LD_PRELOAD at these, expands the last, and has no way to quote them.
bool fits_preload(const fs::path& path) {
  return path.string().find_first_of(" :$") == std::string::npos;
}

// Another name for the folder. Links stay, since any descendant of the program may need them.
fs::path plain_alias(const fs::path& folder) {
  const char* temporary = std::getenv("TMPDIR");
  const bool usable = temporary != nullptr && *temporary == '/' && fits_preload(temporary);
  const auto links = fs::path{usable ? temporary : "/tmp"} / fmt::format("memfeed-{}", geteuid());
  struct stat status {};
  if ((mkdir(links.c_str(), 0755) != 0 && errno != EEXIST) || lstat(links.c_str(), &status) != 0) {
    throw_errno("cannot make " + links.string());
  }
  // Whoever else could write here would choose the code that the program loads.
  if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & 022) != 0) {
    throw std::runtime_error{links.string() + " is not yours alone: remove it, or set TMPDIR"};
  }
  auto alias = links / fmt::format("{:x}", fs::hash_value(folder));
  if (symlink(folder.c_str(), alias.c_str()) != 0 && errno != EEXIST) {
    throw_errno("cannot make " + alias.string());
  }
  return alias;
}

std::string find_program(const std::string& name) {
  const char* search = name.find('/') == std::string::npos ? std::getenv("PATH") : nullptr;
  std::istringstream folders{search != nullptr ? search : ""};
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (auto path = fs::path{folder} / name; access(path.c_str(), X_OK) == 0) return path;
  }
  return name;
}

// False for what is not ELF, such as a script.
bool lacks_interpreter(const std::string& program) {
  elf_version(EV_CURRENT);
  const int file = open(program.c_str(), O_RDONLY | O_CLOEXEC);
  Elf* elf = elf_begin(file, ELF_C_READ, nullptr);
  GElf_Phdr segment{};
  int index = 0;
  while (gelf_getphdr(elf, index, &segment) != nullptr && segment.p_type != PT_INTERP) ++index;
  elf_end(elf);
  close(file);
  return index != 0 && segment.p_type != PT_INTERP;
}

const char* why_preloads_are_ignored(const std::string& path) {
  struct stat file {};
  struct statvfs mount {};
  if (stat(path.c_str(), &file) != 0 || statvfs(path.c_str(), &mount) != 0) return nullptr;
  if ((mount.f_flag & ST_NOSUID) == 0 && prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 0) {
    if ((file.st_mode & S_ISUID) != 0 && file.st_uid != getuid()) return "is setuid";
    if ((file.st_mode & S_ISGID) != 0 && file.st_gid != getgid()) return "is setgid";
    if (getuid() != 0 && getxattr(path.c_str(), "security.capability", nullptr, 0) > 0) {
      return "has file capabilities";
    }
  }
  // ld.so has no interpreter either.
  const bool may_be_static = S_ISREG(file.st_mode) && !file_name(path).starts_with("ld-");
  return may_be_static && lacks_interpreter(path) ? "is statically linked" : nullptr;
}

}  // namespace

// Slurm comes last: an mpirun inside an allocation leaves its variables with other values.
std::optional<unsigned> job_rank() {
  return first_number({"OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK",
                       "PALS_RANKID", "SLURM_PROCID"});
}

std::string rank_label() { return job_rank() ? fmt::format("rank {}, ", *job_rank()) : ""; }

bool speaks_for_node() {
  const auto local = first_number({"OMPI_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_RANK",
                                   "MPI_LOCALRANKID", "PALS_LOCAL_RANKID", "SLURM_LOCALID"});
  return local.value_or(job_rank().value_or(0)) == 0;
}

fs::path find_library(const std::string& name) {
  const auto here = fs::read_symlink("/proc/self/exe").parent_path();
  for (const char* folder : {MEMFEED_BIN_TO_LIB, ".", "../adapters"}) {
    if (const auto path = here / folder / name; fs::exists(path)) return fs::canonical(path);
  }
  throw std::runtime_error{fmt::format(
      "{} is not in {}: this memfeed was built without that part (see `meson configure`)", name,
      (here / MEMFEED_BIN_TO_LIB).lexically_normal().string())};
}

void preload(const fs::path& library) {
  prepend("LD_PRELOAD", fits_preload(library)
                            ? library
                            : plain_alias(library.parent_path()) / library.filename());
}

void prepend(const char* variable, const std::string& item) {
  const char* before = std::getenv(variable);
  const bool alone = before == nullptr || *before == '\0';
  setenv(variable, (alone ? item : item + ":" + before).c_str(), 1);
}

void warn_if_preloads_are_ignored(const std::string& program) {
  static const char* why;
  if (why != nullptr || !speaks_for_node()) return;
  why = why_preloads_are_ignored(find_program(program));
  if (why != nullptr)
    say("{} {}, so it ignores LD_PRELOAD: memfeed sees nothing of it", program, why);
}

void execute(const std::vector<std::string>& command) {
  std::vector<char*> words(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) words[i] = const_cast<char*>(command[i].c_str());
  execvp(words[0], words.data());
  const int error = errno;
  say("cannot run {}: {}", command[0], std::strerror(error));
  _exit(error == ENOENT ? 127 : 126);
}

}  // namespace memfeed::cli
