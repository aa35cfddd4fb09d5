#include <capstone/capstone.h>

#include "interpose/decoder.hpp"

std::size_t memfeed::sites::instruction_size(Range bytes) {
  static csh decoder = 0;
  if (decoder == 0 && cs_open(CS_ARCH_X86, CS_MODE_64, &decoder) != CS_ERR_OK) return 0;
  const auto* code = static_cast<const std::uint8_t*>(bytes.pointer());
  std::size_t size = bytes.size();
  std::uint64_t address = bytes.start;
  cs_insn decoded{};
  return cs_disasm_iter(decoder, &code, &size, &address, &decoded) ? decoded.size : 0;
}
