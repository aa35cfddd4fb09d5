// Turns frames into functions and lines, from the files alone.
#pragma once

#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "cli/agent/spool.hpp"
#include "cli/common/json.hpp"

struct Dwfl;
struct Dwfl_Module;

namespace memfeed::cli {

struct Stack {
  std::vector<std::string> lines;  // Innermost first, without memfeed's own frames.
  Json json;                       // The same, as an array.
  Json site;                       // The first line outside libc, the allocator and the like.
};

class Symbols {
 public:
  explicit Symbols(const Spool& spool) : spool_{spool} {}

  std::shared_ptr<const Stack> stack_of(const Event& event);

 private:
  struct File {
    std::string name;
    std::shared_ptr<Dwfl> session;
    Dwfl_Module* module = nullptr;
  };
  const File& open(unsigned index);
  const std::vector<std::string>& describe(Frame frame);

  const Spool& spool_;
  std::map<unsigned, File> files_;
  std::unordered_map<uint64_t, std::vector<std::string>> frames_;
  std::unordered_map<std::string, std::shared_ptr<const Stack>> stacks_;
};

}  // namespace memfeed::cli
