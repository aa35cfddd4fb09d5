#pragma once

#include <sys/mman.h>

#include <new>

#include "lib/os.hpp"

namespace memfeed {

// Type-stable memory: an object that was given back keeps its contents and stays a T until the
// pool ends, so a reader without the lock may still look at it. It never calls malloc, so an
// allocator may use memfeed. T has a `T* next_free`.
template <class T>
class Pool {
 public:
  Pool() = default;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() {
    while (Chunk* chunk = chunks_) {
      chunks_ = chunk->next;
      os::unmap(chunk, chunk->size);
    }
  }

  // Makes sure that the next few takes succeed.
  [[nodiscard]] bool reserve() { return available_ >= 4 || grow(); }

  T* take() {
    --available_;
    if (free_ == nullptr) return new (unused_++) T();
    T* object = free_;
    free_ = object->next_free;
    return object;
  }

  void give_back(T* object) {
    object->next_free = free_;
    free_ = object;
    ++available_;
  }

 private:
  struct alignas(T) Chunk {
    Chunk* next;
    std::size_t size;
  };

  [[gnu::noinline]] bool grow() {
    constexpr std::size_t smallest = std::size_t{64} << 10, largest = std::size_t{16} << 20;
    const std::size_t size = chunks_ != nullptr ? std::min(chunks_->size * 2, largest) : smallest;
    void* memory = os::map(size);
    if (memory == nullptr) return false;
    // With this many objects, lookups wait for the TLB.
    if (size >= largest / 4) os::call(SYS_madvise, memory, size, MADV_HUGEPAGE);
    for (; unused_ != unused_end_; --available_) give_back(new (unused_++) T());
    chunks_ = new (memory) Chunk{chunks_, size};
    unused_ = reinterpret_cast<T*>(chunks_ + 1);
    unused_end_ = unused_ + (size - sizeof(Chunk)) / sizeof(T);
    available_ += static_cast<std::size_t>(unused_end_ - unused_);
    return true;
  }

  T* free_ = nullptr;
  T *unused_ = nullptr, *unused_end_ = nullptr;
  std::size_t available_ = 0;
  Chunk* chunks_ = nullptr;
};

}  // namespace memfeed
