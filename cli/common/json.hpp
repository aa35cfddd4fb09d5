// RapidJSON's writer, one call a field.
#pragma once

#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include <algorithm>

#include "cli/common/text.hpp"

namespace memfeed::cli {

// A field is key(), then one value; text() and the like do both.
class Json {
 public:
  void key(std::string_view name) { writer_.Key(name.data(), name.size()); }
  void text(std::string_view value) {
    if (std::ranges::all_of(value, [](unsigned char byte) { return byte < 0x80; })) {
      writer_.String(value.data(), value.size());
    } else {
      const std::string valid = printable(value, /*keep_controls=*/true);
      writer_.String(valid.data(), valid.size());
    }
  }
  void text(std::string_view name, std::string_view value) { key(name), text(value); }
  void number(std::string_view name, uint64_t value) { key(name), writer_.Uint64(value); }
  void boolean(std::string_view name, bool value) { key(name), writer_.Bool(value); }
  void null(std::string_view name) { key(name), writer_.Null(); }
  void raw(std::string_view name, std::string_view json) {
    key(name), writer_.RawValue(json.data(), json.size(), rapidjson::kObjectType);
  }
  void object(auto fill) { writer_.StartObject(), fill(), writer_.EndObject(); }
  void array(const auto& items, auto write) {
    writer_.StartArray();
    for (const auto& item : items) write(item);
    writer_.EndArray();
  }
  void texts(const auto& items) {
    array(items, [&](std::string_view item) { text(item); });
  }

  [[nodiscard]] std::string_view view() const { return {buffer_.GetString(), buffer_.GetSize()}; }
  void clear() { buffer_.Clear(), writer_.Reset(buffer_); }

 private:
  rapidjson::StringBuffer buffer_;
  rapidjson::Writer<rapidjson::StringBuffer> writer_{buffer_};
};

}  // namespace memfeed::cli
