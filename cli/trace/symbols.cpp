#include "cli/trace/symbols.hpp"

#include <cxxabi.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>

#include <span>

namespace memfeed::cli {
namespace {

template <class T>
using Malloced = std::unique_ptr<T, decltype([](T* memory) { std::free(memory); })>;

std::string demangle(const char* symbol) {
  std::string name{symbol, std::strcspn(symbol, "@")};
  if (!name.starts_with("_Z")) return name;
  const Malloced<char> plain{abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr)};
  return plain ? plain.get() : name;
}

// Code that only passes a call on, so that the line of interest is further out.
bool is_runtime(std::string_view file) {
  constexpr std::array prefixes{"libc.so",     "libc-",       "ld-",          "libpthread",
                                "libstdc++",   "libc++",      "libgfortran",  "libjemalloc",
                                "libtcmalloc", "libmimalloc", "libtbbmalloc", "libmemkind"};
  return std::ranges::any_of(prefixes, [&](const char* name) { return file.starts_with(name); });
}

// clang writes no table of address ranges, which the first call needs.
Dwarf_Die* find_unit(Dwfl_Module* module, Dwarf_Addr address, Dwarf_Addr& bias) {
  Dwarf_Die* unit = dwfl_module_addrdie(module, address, &bias);
  if (unit != nullptr && dwarf_haspc(unit, address - bias) > 0) return unit;
  for (unit = nullptr; (unit = dwfl_module_nextcu(module, unit, &bias)) != nullptr;) {
    if (dwarf_haspc(unit, address - bias) > 0) break;
  }
  return unit;
}

std::string place(const char* source, uint64_t line) {
  return source != nullptr ? fmt::format(" at {}:{}", source, line) : "";
}

// Adds a line for each function that was inlined at the address, and returns the outermost place.
std::string add_inlined(Dwarf_Die* unit, Dwarf_Addr address, std::vector<std::string>& lines) {
  Dwarf_Line* row = dwarf_getsrc_die(unit, address);
  int line = 0;
  if (row == nullptr || dwarf_lineno(row, &line) != 0) return "";
  std::string at = place(dwarf_linesrc(row, nullptr, nullptr), line);

  Dwarf_Die *lexical = nullptr, *nested = nullptr;
  const int count =
      dwarf_getscopes(unit, address, &lexical) > 0 ? dwarf_getscopes_die(lexical, &nested) : 0;
  const Malloced<Dwarf_Die> free_lexical{lexical}, free_nested{nested};
  Dwarf_Files* sources = nullptr;
  dwarf_getsrcfiles(unit, &sources, nullptr);
  for (Dwarf_Die& scope : std::span(nested, std::max(count, 0))) {
    if (dwarf_tag(&scope) != DW_TAG_inlined_subroutine) continue;
    const char* name = dwarf_diename(&scope);
    lines.push_back((name != nullptr ? name : "?") + at);
    Dwarf_Attribute attribute;
    Dwarf_Word source = 0, call_line = 0;
    dwarf_formudata(dwarf_attr(&scope, DW_AT_call_file, &attribute), &source);
    dwarf_formudata(dwarf_attr(&scope, DW_AT_call_line, &attribute), &call_line);
    at = place(dwarf_filesrc(sources, source, nullptr, nullptr), call_line);
  }
  return at;
}

}  // namespace

const Symbols::File& Symbols::open(unsigned index) {
  static const Dwfl_Callbacks callbacks{dwfl_build_id_find_elf, dwfl_standard_find_debuginfo,
                                        dwfl_offline_section_address, nullptr};
  const auto [entry, is_new] = files_.try_emplace(index);
  File& file = entry->second;
  if (!is_new || index == 0 || index >= spool_.files.size()) return file;
  const std::string path{spool_.files[index].path.data(),
                         strnlen(spool_.files[index].path.data(), PATH_MAX)};
  file.name = file_name(path);
  file.session.reset(dwfl_begin(&callbacks), dwfl_end);
  file.module = dwfl_report_elf(file.session.get(), "", path.c_str(), -1, 0, /*add_p_vaddr=*/true);
  dwfl_report_end(file.session.get(), nullptr, nullptr);
  return file;
}

const std::vector<std::string>& Symbols::describe(Frame frame) {
  const uint64_t address = frame.address;
  auto& lines = frames_[address << 16 | frame.file];
  if (!lines.empty()) return lines;
  const File& file = open(frame.file);
  Dwarf_Addr bias = 0;
  Dwarf_Die* unit = file.module != nullptr ? find_unit(file.module, address, bias) : nullptr;
  const std::string at = unit != nullptr ? add_inlined(unit, address - bias, lines) : "";
  GElf_Off offset = 0;
  GElf_Sym symbol{};
  const char* name =
      dwfl_module_addrinfo(file.module, address, &offset, &symbol, nullptr, nullptr, nullptr);
  const std::string function = name != nullptr && offset < symbol.st_size ? demangle(name) : "?";
  lines.push_back(at.empty() ? fmt::format("{} in {}+{:#x}", function, file.name, address)
                             : function + at);
  return lines;
}

std::shared_ptr<const Stack> Symbols::stack_of(const Event& event) {
  const std::span frames{event.frames.data(), std::min<size_t>(event.depth, event.frames.size())};
  if (stacks_.size() > 16384) stacks_.clear();
  auto& known = stacks_[{reinterpret_cast<const char*>(frames.data()), frames.size_bytes()}];
  if (known) return known;

  Stack stack;
  for (const Frame frame : frames) {
    const std::string& file = open(frame.file).name;
    if (file.starts_with("libmemfeed")) continue;
    for (const std::string& line : describe(frame)) {
      stack.lines.push_back(line);
      const bool in_standard_header = line.find("/include/c++/") != std::string::npos;
      if (stack.site.text.empty() && !is_runtime(file) && !in_standard_header) {
        stack.site = to_json(line);
      }
    }
  }
  if (!stack.lines.empty()) stack.json = to_json(stack.lines);
  return known = std::make_shared<const Stack>(std::move(stack));
}

}  // namespace memfeed::cli
