#include "lib/mappings.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>

#include <cstring>
#include <utility>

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
constexpr std::uint64_t query_readable = 1, query_writable = 2, query_executable = 4,
                        query_shared = 8;

// Longer than any line or name of an anonymous mapping.
constexpr std::size_t longest_line = 256;

constinit os::Descriptor maps;
bool must_read_text = false;

// /proc/self has no mappings once the main thread has ended.
constexpr const char* maps_path = "/proc/thread-self/maps";

long open_maps() { return os::call(SYS_openat, AT_FDCWD, maps_path, O_RDONLY | O_CLOEXEC); }

Mapping classify(Range range, std::uint64_t flags, std::uint64_t device_major, std::uint64_t inode,
                 std::string_view name) {
  const bool anonymous =
      (flags & query_shared) == 0 && device_major == 0 &&
      (name == "/anon_hugepage (deleted)" ||
       (inode == 0 && (name.empty() || name == "[heap]" || name.starts_with("[stack") ||
                       name.starts_with("[anon:"))));
  return {range, anonymous, (flags & query_readable) != 0, anonymous && flags == 0,
          anonymous && name == "[heap]"};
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
  found = classify({query.start, query.end}, query.flags, query.device_major, query.inode,
                   has_long_name ? "a file" : name);
  return 0;
}

// Calls `visit` with the start of each line, until it returns true.
template <class Visit>
void read_lines(Visit visit) {
  const long file = open_maps();
  char block[4096], line[longest_line];
  std::size_t length = 0;
  bool done = file < 0;
  for (long count = 0; !done && (count = os::call(SYS_read, file, block, sizeof block)) > 0;) {
    for (std::string_view text{block, static_cast<std::size_t>(count)}; !done && !text.empty();) {
      const std::size_t end = std::min(text.find('\n'), text.size());
      const std::size_t kept = std::min(end, sizeof line - length);
      std::memcpy(line + length, text.data(), kept);
      length += kept;
      if (end == text.size()) break;
      text.remove_prefix(end + 1);
      done = visit(std::string_view{line, std::exchange(length, 0)});
    }
  }
  if (file >= 0) os::call(SYS_close, file);
}

// False if the kernel has no such query.
bool try_query(Address address, std::optional<Mapping>& found) {
  if (must_read_text) return false;
  if (maps.number() >= 0 && query(address, found) == 0) return true;
  maps.close();  // the application may have closed it first
  if (maps.adopt(open_maps()) != 0) return false;
  if (query(address, found) == 0) return true;
  maps.close();
  must_read_text = true;
  return false;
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
  const std::uint64_t flags =
      (rights[0] == 'r' ? query_readable : 0) | (rights[1] == 'w' ? query_writable : 0) |
      (rights[2] == 'x' ? query_executable : 0) | (rights[3] == 'p' ? 0 : query_shared);
  return classify({*start, *end}, flags, *major, *inode, parse::trimmed(line));
}

bool open_mappings() {
  std::optional<Mapping> unused;
  char buffer[1];
  return try_query(0, unused) || !os::read_file(maps_path, buffer, sizeof buffer).empty();
}

std::optional<Mapping> mapping_at(Address address) {
  std::optional<Mapping> found;
  if (try_query(address, found)) return found;
  read_lines([&](std::string_view line) {
    std::string_view end = line;
    parse::take_field(end, "-");
    if (parse::take_number(end, 16) <= address) return false;
    const std::optional<Mapping> mapping = parse_maps_line(line);
    if (!found) return !(found = mapping);
    if (mapping && mapping->reserved && mapping->range.start == found->range.end)
      found->reserved_to = mapping->range.end;
    return true;
  });
  return found && found->range.start <= address ? found : std::nullopt;
}

Address end_with_reservation(const Mapping& mapping) {
  std::optional<Mapping> next;
  if (try_query(mapping.range.end, next) && next && next->reserved) return next->range.end;
  return std::max(mapping.range.end, mapping.reserved_to);  // the text gave it with the mapping
}

bool is_end_of_arena(Address end) {
  if (end % arena_size != 0) return false;
  if (const auto first = mapping_at(end - arena_size); !first || !first->is_watchable())
    return false;
  // Read through the kernel, since other memory of this shape may be unmapped at any time.
  struct {
    Address arena, previous, used, opened;
  } header{};
  const long file = os::call(SYS_openat, AT_FDCWD, "/proc/thread-self/mem", O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  os::call(SYS_pread64, file, &header, sizeof header, end - arena_size);
  os::call(SYS_close, file);
  // The arena's state follows the header of its first heap.
  return header.arena % arena_size - sizeof header < 64 && header.previous % arena_size == 0 &&
         header.used - 1 < header.opened && header.opened <= arena_size;
}

std::int64_t mappings_to_spare() {
  char buffer[32];
  std::string_view limit = os::read_file("/proc/sys/vm/max_map_count", buffer, sizeof buffer);
  auto spare = static_cast<std::int64_t>(parse::take_number(limit).value_or(65'530));
  read_lines([&](std::string_view /*line*/) { return --spare == 0; });
  return spare;
}

bool mappings_are_slow() { return must_read_text; }

void close_mappings() {
  maps.close();
  must_read_text = false;
}

}  // namespace memfeed
