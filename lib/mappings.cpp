#include "lib/mappings.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>

#include <cstring>

#include "lib/os.hpp"
#include "lib/parse.hpp"

namespace memfeed {
namespace {

// PROCMAP_QUERY, from Linux 6.11; most systems' headers are older.
struct Query {
  std::uint64_t size, query_flags, address, start, end, flags, page_size, offset, inode;
  std::uint32_t device_major, device_minor, name_size, build_id_size;
  std::uint64_t name, build_id;
};
constexpr unsigned long query_request = _IOWR('f', 17, Query);
constexpr std::uint64_t query_readable = 1, query_shared = 8;

// Longer than any line or name of an anonymous mapping.
constexpr std::size_t longest_line = 256;

constinit os::Descriptor maps;
bool must_read_text = false;

long open_maps() { return os::call(SYS_openat, AT_FDCWD, "/proc/self/maps", O_RDONLY | O_CLOEXEC); }

bool is_anonymous(std::uint64_t device_major, std::uint64_t inode, std::string_view name) {
  if (device_major != 0) return false;
  if (name == "/anon_hugepage (deleted)") return true;
  return inode == 0 && (name.empty() || name == "[heap]" || name.starts_with("[stack") ||
                        name.starts_with("[anon:"));
}

long query(Address address, std::optional<Mapping>& found) {
  char name[longest_line] = "";
  Query query{};
  query.size = sizeof query;
  query.address = address;
  query.name = reinterpret_cast<Address>(name);
  query.name_size = sizeof name;
  long result = os::call(SYS_ioctl, maps.number(), query_request, &query);
  const bool has_long_name = result == -ENAMETOOLONG;
  if (has_long_name) {
    query.name = query.name_size = 0;
    result = os::call(SYS_ioctl, maps.number(), query_request, &query);
  }
  if (result != 0) return result == -ENOENT ? 0 : result;
  found = {{query.start, query.end},
           !has_long_name && (query.flags & query_shared) == 0 &&
               is_anonymous(query.device_major, query.inode, name),
           (query.flags & query_readable) != 0};
  return 0;
}

std::optional<Mapping> search_text(long file, Address address) {
  char block[4096], line[longest_line];
  std::size_t length = 0;
  for (long count = 0; (count = os::call(SYS_read, file, block, sizeof block)) > 0;) {
    for (std::string_view text{block, static_cast<std::size_t>(count)}; !text.empty();) {
      const std::size_t end = std::min(text.find('\n'), text.size());
      const std::size_t kept = std::min(end, sizeof line - length);
      std::memcpy(line + length, text.data(), kept);
      length += kept;
      if (end == text.size()) break;
      text.remove_prefix(end + 1);
      const std::optional<Mapping> mapping = parse_maps_line({line, length});
      if (mapping && mapping->range.end > address)
        return mapping->range.start <= address ? mapping : std::nullopt;
      length = 0;
    }
  }
  return {};
}

}  // namespace

std::optional<Mapping> parse_maps_line(std::string_view line) {
  const auto number = [&](std::string_view separator, int base) {
    std::string_view field = parse::take_field(line, separator);
    return parse::take_number(field, base);
  };
  const parse::Number start = number("-", 16), end = number(" ", 16);
  const std::string_view rights = parse::take_field(line, " ");
  parse::take_field(line, " ");
  const parse::Number major = number(":", 16), minor = number(" ", 16), inode = number(" ", 10);
  if (!start || !end || *start >= *end || rights.size() != 4 || !major || !minor || !inode)
    return {};
  return Mapping{{*start, *end},
                 rights[3] == 'p' && is_anonymous(*major, *inode, parse::trimmed(line)),
                 rights[0] == 'r'};
}

std::optional<Mapping> mapping_at(Address address) {
  std::optional<Mapping> found;
  if (!must_read_text) {
    if (maps.number() >= 0 && query(address, found) == 0) return found;
    maps.close();  // the application may have closed it first
    if (maps.adopt(open_maps()) != 0) return {};
    if (query(address, found) == 0) return found;
    maps.close();
    must_read_text = true;
  }
  const long file = open_maps();
  if (file < 0) return {};
  found = search_text(file, address);
  os::call(SYS_close, file);
  return found;
}

bool mappings_are_slow() { return must_read_text; }

void close_mappings() {
  maps.close();
  must_read_text = false;
}

}  // namespace memfeed
