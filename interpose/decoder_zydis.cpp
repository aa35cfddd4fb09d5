#include <Zydis/Zydis.h>

#include "interpose/decoder.hpp"

std::size_t memfeed::sites::instruction_size(Range bytes) {
  ZydisDecoder decoder;
  ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  ZydisDecoderEnableMode(&decoder, ZYDIS_DECODER_MODE_MINIMAL, ZYAN_TRUE);
  ZydisDecodedInstruction decoded;
  const ZyanStatus status =
      ZydisDecoderDecodeInstruction(&decoder, nullptr, bytes.pointer(), bytes.size(), &decoded);
  return ZYAN_SUCCESS(status) ? decoded.length : 0;
}
