// Real pins on physical pages, and transfers through them. A program links one implementation:
// io_uring's fixed buffers, or verbs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace memfeed::test {

class Pins {
 public:
  static constexpr unsigned slots = 16384;

  // Skips the case if the system has no such device.
  static std::unique_ptr<Pins> open();
  static const bool takes_read_only_pages;

  virtual ~Pins() = default;
  // Returns 0 or a negative errno.
  virtual int pin(unsigned slot, void* address, std::size_t length, unsigned access) = 0;
  virtual void unpin(unsigned slot) = 0;
  // The device reads the pages that were pinned.
  virtual std::uint64_t load(unsigned slot, const char* address) = 0;
  // A peer writes them. False if it has no right to.
  virtual bool store(unsigned slot, char* address, std::uint64_t value) = 0;
};

}  // namespace memfeed::test
