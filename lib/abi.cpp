#include "lib/abi.hpp"

#include <memfeed/feed.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

namespace memfeed {
namespace {

constexpr std::size_t message_size = 512;

// Messages are on the heap: static thread-local space is scarce for a library that comes by dlopen.
pthread_key_t message_key;
pthread_once_t message_key_once = PTHREAD_ONCE_INIT;
bool has_message_key;

// Relaxed: a thread only looks for its own increments.
constinit std::atomic<unsigned> messages{0};

char* message() {
  pthread_once(&message_key_once,
               [] { has_message_key = pthread_key_create(&message_key, std::free) == 0; });
  if (!has_message_key) return nullptr;
  void* text = pthread_getspecific(message_key);
  if (text == nullptr) pthread_setspecific(message_key, text = std::calloc(1, message_size));
  return static_cast<char*>(text);
}

}  // namespace

int fail(int error, const char* format, ...) {  // NOLINT(cert-dcl50-cpp): printf's checks apply
  // An argument may be the message that this one replaces.
  char text[message_size];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  if (char* kept = message()) std::memcpy(kept, text, sizeof text);
  messages.fetch_add(1, std::memory_order_relaxed);
  return error;
}

const char* describe(int error) {
  return std::strerror(-error);  // NOLINT(concurrency-mt-unsafe): known errors are constants
}

unsigned message_count() { return messages.load(std::memory_order_relaxed); }

int explain_bad_range(const char* call, const void* address, std::size_t length) {
  if (address == nullptr) return fail(-EINVAL, "%s: the address is null", call);
  if (length == 0) return fail(-EINVAL, "%s: the length is zero; pass at least one byte", call);
  if (reinterpret_cast<Address>(address) + length < length)
    return fail(-EINVAL, "%s: %zu bytes at %p wrap around the address space", call, length,
                address);
  return fail(-EFAULT, "%s: %zu bytes at %p reach outside user space", call, length, address);
}

int fail_on_hole(const char* call, Range bytes) {
  return fail(-EFAULT, "%s: part of the %zu bytes at %p is not mapped; was the buffer freed?", call,
              bytes.size(), bytes.pointer());
}

int fail_in_child(const char* call) {
  return fail(-ECHILD, "%s: this handle belongs to the parent process; make a new one after fork",
              call);
}

int read_sized(const char* name, const void* from, void* to, std::size_t known) {
  const std::size_t size = *static_cast<const std::size_t*>(from);
  if (size < known || size > 4096)
    return fail(-EINVAL, "the options give their size as %zu: start from %s", size, name);
  const auto* bytes = static_cast<const char*>(from);
  if (std::any_of(bytes + known, bytes + size, [](char byte) { return byte != 0; }))
    return fail(-EINVAL, "the options set fields that memfeed %s lacks", memfeed_version());
  std::memcpy(to, from, known);
  return 0;
}

}  // namespace memfeed

const char* memfeed_version() { return MEMFEED_VERSION; }

const char* memfeed_last_error() {
  const char* text = memfeed::message();
  return text != nullptr ? text : "out of memory for the message";
}

int memfeed_set_error(int error, const char* message) {
  return memfeed::fail(error, "%s", message != nullptr ? message : memfeed::describe(error));
}

const char* memfeed_level_name(unsigned level) {
  constexpr const char* names[] = {"off", "hooks", "checked", "full"};
  return level <= MEMFEED_LEVEL_FULL ? names[level] : "unknown";
}

const char* memfeed_cause_name(unsigned cause) {
  constexpr const char* names[] = {"unknown", "unmap", "map", "move", "discard"};
  return names[cause <= MEMFEED_CAUSE_DISCARD ? cause : 0];
}
