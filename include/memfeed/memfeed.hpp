// The C++20 layer: owners for the C ABI's objects. It is all inline, and a hit costs what it does
// in C. A failure throws std::system_error with memfeed_last_error(), or aborts with that message
// where exceptions are off.
#ifndef MEMFEED_MEMFEED_HPP
#define MEMFEED_MEMFEED_HPP

#include <memfeed/cache.h>
#include <memfeed/feed.h>

#include <concepts>
#include <cstdio>
#include <cstdlib>
#include <iterator>
#include <memory>
#include <span>
#include <system_error>
#include <utility>

// The inline namespace keeps these names apart from the library's own in a static link.
namespace memfeed {
inline namespace v0 {

using Event = memfeed_event;
using CacheStats = memfeed_cache_stats;

struct CacheOptions : memfeed_cache_options {
  constexpr CacheOptions() : memfeed_cache_options MEMFEED_CACHE_OPTIONS_INIT {}
};

namespace internal {

[[noreturn, gnu::cold, gnu::noinline]] inline void fail([[maybe_unused]] int error) {
#ifdef __cpp_exceptions
  throw std::system_error(-error, std::generic_category(), memfeed_last_error());
#else
  std::fprintf(stderr, "memfeed: %s\n", memfeed_last_error());
  std::abort();
#endif
}

inline int check(int result) {
  if (result < 0) fail(result);
  return result;
}

// Calls one of the C functions whose last argument receives a new object.
template <class Object, class Create, class... Arguments>
Object* make(Create create, Arguments... arguments) {
  Object* object;
  check(create(arguments..., &object));
  return object;
}

template <auto destroy>
struct Deleter {
  void operator()(auto* object) const noexcept { destroy(object); }
};

}  // namespace internal

// A hold on a registration, which ends with this object. It must not outlive its cache.
class Region {
 public:
  Region() = default;
  Region(memfeed_cache* cache, memfeed_region* held) noexcept : cache_(cache), held_(held) {}
  Region(Region&& other) noexcept : Region(other.cache_, std::exchange(other.held_, nullptr)) {}
  Region& operator=(Region&& other) noexcept {
    Region taken(std::move(other));
    std::swap(cache_, taken.cache_);
    std::swap(held_, taken.held_);
    return *this;
  }
  [[gnu::always_inline]] ~Region() { reset(); }

  explicit operator bool() const noexcept { return held_ != nullptr; }
  [[gnu::always_inline]] void reset() noexcept {
    if (held_ != nullptr) memfeed_cache_release(cache_, std::exchange(held_, nullptr));
  }

  [[nodiscard]] void* key() const noexcept { return memfeed_region_key(get()); }
  [[nodiscard]] void* address() const noexcept { return memfeed_region_address(get()); }
  [[nodiscard]] size_t length() const noexcept { return memfeed_region_length(get()); }
  [[nodiscard]] unsigned access() const noexcept { return memfeed_region_access(get()); }
  [[nodiscard]] memfeed_region* get() const noexcept { return held_; }

 private:
  memfeed_cache* cache_ = nullptr;
  memfeed_region* held_ = nullptr;
};

// memfeed_registrar as an object. Its functions run concurrently and on any thread.
template <class R>
concept Registrar = requires(R& registrar, void* pointer, size_t length, unsigned access) {
  // clang-format off
  { registrar.register_range(pointer, length, access, &pointer) } noexcept -> std::same_as<int>;
  { registrar.deregister(pointer) } noexcept;
  // clang-format on
};

class Cache {
 public:
  explicit Cache(memfeed_cache* adopted) noexcept : cache_(adopted) {}

  // The registrar must outlive the cache.
  template <Registrar R>
  explicit Cache(R& registrar, const CacheOptions& options = {}) {
    const memfeed_registrar functions{
        &registrar,
        [](void* self, void* address, size_t length, unsigned access, void** key) {
          return static_cast<R*>(self)->register_range(address, length, access, key);
        },
        [](void* self, void* key) { static_cast<R*>(self)->deregister(key); }};
    cache_.reset(internal::make<memfeed_cache>(memfeed_cache_create, &functions, &options));
  }

  [[nodiscard, gnu::always_inline]] Region acquire(const void* address, size_t length,
                                                   unsigned access = 0) {
    memfeed_region* held;
    internal::check(memfeed_cache_acquire(get(), address, length, access, &held));
    return {get(), held};
  }

  // For callers that expect failures: gives an empty region and sets `error`.
  [[nodiscard, gnu::always_inline]] Region acquire(const void* address, size_t length,
                                                   unsigned access,
                                                   std::error_code& error) noexcept {
    memfeed_region* held = nullptr;
    const int result = memfeed_cache_acquire(get(), address, length, access, &held);
    if (result < 0) [[unlikely]] {
      error.assign(-result, std::generic_category());
      return {};
    }
    if (error) error.clear();
    return {get(), held};
  }

  [[nodiscard]] Region acquire_once(const void* address, size_t length, unsigned access = 0) {
    return {get(), internal::make<memfeed_region>(memfeed_cache_acquire_once, get(), address,
                                                  length, access)};
  }

  void keep(const void* address, size_t length, unsigned access = 0) {
    internal::check(memfeed_cache_keep(get(), address, length, access));
  }
  void drop(const void* address, size_t length) {
    internal::check(memfeed_cache_drop(get(), address, length));
  }
  void flush() { internal::check(memfeed_cache_flush(get())); }
  int progress() { return internal::check(memfeed_cache_progress(get())); }

  [[nodiscard]] CacheStats stats() const {
    CacheStats stats = MEMFEED_CACHE_STATS_INIT;
    internal::check(memfeed_cache_get_stats(get(), &stats));
    return stats;
  }

  [[nodiscard]] memfeed_cache* get() const noexcept { return cache_.get(); }

 private:
  std::unique_ptr<memfeed_cache, internal::Deleter<memfeed_cache_destroy>> cache_;
};

// An input range over the events that wait in a feed. It takes each one only when asked whether
// there is another, so a loop that stops early leaves the rest in the feed.
class Events {
 public:
  class Iterator {
   public:
    using value_type = Event;
    using difference_type = std::ptrdiff_t;

    Iterator() = default;
    explicit Iterator(memfeed_feed* feed) noexcept : feed_(feed) {}

    const Event& operator*() const {
      take();
      return event_;
    }
    Iterator& operator++() {
      take();
      taken_ = false;
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !take(); }

   private:
    bool take() const {
      if (!taken_) taken_ = internal::check(memfeed_read(feed_, &event_, 1)) == 1;
      return taken_;
    }

    memfeed_feed* feed_ = nullptr;
    mutable Event event_{};
    mutable bool taken_ = false;
  };

  explicit Events(memfeed_feed* feed) noexcept : feed_(feed) {}
  [[nodiscard]] Iterator begin() const noexcept { return Iterator{feed_}; }
  [[nodiscard]] std::default_sentinel_t end() const noexcept { return {}; }

 private:
  memfeed_feed* feed_;
};

class Feed {
 public:
  Feed() : Feed(0) {}
  explicit Feed(uint64_t flags) { open(flags, nullptr, nullptr); }

  // Events go to `callback`, on a thread of the library's. It must outlive the feed, and an
  // exception that leaves it ends the program.
  template <std::invocable<std::span<const Event>> Callback>
  explicit Feed(Callback& callback, uint64_t flags = 0) {
    const auto call = [](void* self, const Event* events, size_t count) noexcept {
      (*static_cast<Callback*>(self))(std::span{events, count});
    };
    open(flags, call, const_cast<std::remove_const_t<Callback>*>(&callback));
  }

  void watch(const void* address, size_t length) {
    internal::check(memfeed_watch(get(), address, length));
  }
  void unwatch(const void* address, size_t length) {
    internal::check(memfeed_unwatch(get(), address, length));
  }

  // Neither waits. `read` returns the part of `room` that it has filled.
  [[nodiscard]] Events events() noexcept { return Events{get()}; }
  [[nodiscard]] std::span<Event> read(std::span<Event> room) {
    return room.first(
        static_cast<size_t>(internal::check(memfeed_read(get(), room.data(), room.size()))));
  }

  [[nodiscard]] int fd() { return internal::check(memfeed_fd(get())); }
  [[nodiscard]] memfeed_feed* get() const noexcept { return feed_.get(); }

 private:
  void open(uint64_t flags, decltype(memfeed_options::callback) callback, void* context) {
    const memfeed_options options{sizeof options, flags, callback, context};
    feed_.reset(internal::make<memfeed_feed>(memfeed_open, &options));
  }

  std::unique_ptr<memfeed_feed, internal::Deleter<memfeed_close>> feed_;
};

}  // namespace v0
}  // namespace memfeed
#endif
