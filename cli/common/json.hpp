// RapidJSON's writer, one call an object.
#pragma once

#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include "cli/common/text.hpp"

namespace memfeed::cli {

// The text of one value. A field whose value has no text is left out.
struct Json {
  std::string text;
};

using JsonWriter = rapidjson::Writer<rapidjson::StringBuffer>;

template <class T>
void write_value(JsonWriter& writer, const T& value) {
  if constexpr (std::same_as<T, Json>) {
    writer.RawValue(value.text.data(), value.text.size(), rapidjson::kObjectType);
  } else if constexpr (std::same_as<T, bool>) {
    writer.Bool(value);
  } else if constexpr (std::integral<T>) {
    writer.Uint64(value);
  } else if constexpr (std::convertible_to<T, std::string_view>) {
    const std::string valid = printable(value, /*keep_controls=*/true);
    writer.String(valid.data(), valid.size());
  } else {
    writer.StartArray();
    for (const auto& item : value) write_value(writer, item);
    writer.EndArray();
  }
}

void write_fields(JsonWriter& writer, const char* name, const auto& value, const auto&... rest) {
  bool has_text = true;
  if constexpr (std::same_as<decltype(value), const Json&>) has_text = !value.text.empty();
  if (has_text && writer.Key(name)) write_value(writer, value);
  if constexpr (sizeof...(rest) != 0) write_fields(writer, rest...);
}

Json to_json(const auto& value) {
  rapidjson::StringBuffer text;
  JsonWriter writer{text};
  write_value(writer, value);
  return {text.GetString()};
}

// Takes names and values in turn.
Json json_object(const auto&... fields) {
  rapidjson::StringBuffer text;
  JsonWriter writer{text};
  writer.StartObject();
  write_fields(writer, fields...);
  writer.EndObject();
  return {text.GetString()};
}

}  // namespace memfeed::cli
