// Maps pages to pointers, like a page table with huge entries: 1 GiB, 16 MiB, 256 KiB and 4 KiB.
// No operation costs per page. One writer at a time.
#pragma once

#include <bit>

#include "lib/pool.hpp"

namespace memfeed {

template <class T>
class PageMap {
 public:
  static constexpr Range extent{0, Address{1} << 48};
  using Entry = std::atomic<Address>;  // null, a T*, or a node's address plus one

  PageMap() = default;
  PageMap(const PageMap&) = delete;
  PageMap& operator=(const PageMap&) = delete;
  ~PageMap() { os::unmap(top_, sizeof(Top)); }

  // The entry for the 256 KiB around an address. It needs no lock after the first reserve. Clearing
  // leaves entries in place, so it may lead to any value that the map has ever held; but it leads
  // to the right one for a page that nobody is writing.
  [[nodiscard]] Address guess_block(Address address) const {
    // Acquire pairs with the writer's stores, which follow the making of a node or value.
    Address entry =
        top_->entries[(address >> top_shift) % top_entries].load(std::memory_order_acquire);
    for (int shift = top_shift - 6; shift > leaf_shift && is_node(entry); shift -= 6)
      entry = node_of(entry)->entries[address >> shift & 63].load(std::memory_order_acquire);
    return entry;
  }
  static T* guess_in(Address block, Address address) {
    return reinterpret_cast<T*>(
        is_node(block)
            ? node_of(block)->entries[address >> leaf_shift & 63].load(std::memory_order_acquire)
            : block);
  }

  // The value of the lowest page in `pages` that has one.
  [[nodiscard]] T* first(Range pages) const {
    pages = pages.clip(extent);
    for (Address at = pages.start; top_ != nullptr && at < pages.end; at = group_end(at)) {
      const Range part{at, std::min(group_end(at), pages.end)};
      if (const Address found = first_in<top_shift>(group_at(at), part))
        return reinterpret_cast<T*>(found);
    }
    return nullptr;
  }

  // The value of a page, and the aligned block around it that is known to have the same.
  struct Block {
    T* value;
    Range pages;
  };
  [[nodiscard]] Block block_at(Address address) const {
    if (top_ == nullptr || address >= extent.end) return {nullptr, all_memory};
    int shift = top_shift;
    Address entry = group_at(address).get(address >> shift & 63);
    while (is_node(entry)) {
      shift -= 6;
      entry = group_of(node_of(entry)).get(address >> shift & 63);
    }
    return {reinterpret_cast<T*>(entry),
            Range{address, address + 1}.widened_to(Address{1} << shift)};
  }
  [[nodiscard]] T* at(Address address) const { return block_at(address).value; }

  // The lowest run of pages in `pages` that have one value, other than null.
  [[nodiscard]] Block first_run(Range pages) const {
    Block run{nullptr, {}};
    if (first(pages) == nullptr) return run;
    for (Address at = pages.start; at < pages.end;) {
      // Most of the top is empty.
      if (run.value == nullptr && group_at(at).present == 0) {
        at = group_end(at);
        continue;
      }
      const Block block = block_at(at);
      if (run.value == nullptr) run = {block.value, {at, at}};
      if (block.value != run.value) break;
      run.pages.end = at = std::min(block.pages.end, pages.end);
    }
    return run;
  }

  // Makes sure that the next two assigns have the memory that they need.
  [[nodiscard]] bool reserve() {
    if (top_ == nullptr) top_ = static_cast<Top*>(os::map(sizeof(Top)));
    return top_ != nullptr && pools_[0].reserve() && pools_[1].reserve() && pools_[2].reserve();
  }

  // Needs no reserve if both ends of `pages` are ends of earlier assigns that still stand.
  void assign(Range pages, T* value) {
    pages = pages.clip(extent);
    for (Address at = pages.start; top_ != nullptr && at < pages.end; at = group_end(at)) {
      const Range part{at, std::min(group_end(at), pages.end)};
      assign_in<top_shift>(group_at(at), part, reinterpret_cast<Address>(value));
    }
  }

 private:
  static constexpr int top_shift = 30, leaf_shift = 12;
  static constexpr std::size_t top_entries = extent.end >> top_shift;

  struct alignas(64) Node {
    Entry entries[64]{};
    std::uint64_t present = 0;  // which entries count
    Node* next_free = nullptr;
  };
  struct Top {
    Entry entries[top_entries];
    std::uint64_t present[top_entries / 64];
  };
  // A node, or 64 entries of the top.
  struct Group {
    Entry* entries;
    std::uint64_t& present;

    // Relaxed: only the writer uses this.
    [[nodiscard]] Address get(unsigned index) const {
      return (present >> index & 1) != 0 ? entries[index].load(std::memory_order_relaxed) : 0;
    }
  };

  static bool is_node(Address entry) { return (entry & 1) != 0; }
  static Node* node_of(Address entry) { return reinterpret_cast<Node*>(entry - 1); }
  static Group group_of(Node* node) { return {node->entries, node->present}; }
  static Address group_end(Address at) { return (at | ((Address{64} << top_shift) - 1)) + 1; }
  [[nodiscard]] Group group_at(Address at) const {
    const std::size_t index = at >> (top_shift + 6);
    return {top_->entries + index * 64, top_->present[index]};
  }

  template <int Shift>
  static std::uint64_t bits_of(Range part) {
    return ~std::uint64_t{0} << (part.start >> Shift & 63) &
           ~std::uint64_t{0} >> (63 - ((part.end - 1) >> Shift & 63));
  }
  template <int Shift>
  static Range span_of(unsigned index, Range part) {
    const Address start = (part.start & -(Address{64} << Shift)) + (Address{index} << Shift);
    return {start, start + (Address{1} << Shift)};
  }

  // Each level has its own pool, so that a stale guess never takes a node for a value.
  template <int Shift>
  Pool<Node>& pool_below() {
    return pools_[(top_shift - Shift) / 6];
  }

  template <int Shift>
  static Address first_in(Group group, Range part) {
    if constexpr (Shift > leaf_shift) {
      // In the upper levels, most ranges lie within one entry.
      if ((part.start ^ (part.end - 1)) >> Shift == 0) {
        const Address entry = group.get(part.start >> Shift & 63);
        return is_node(entry) ? first_in<Shift - 6>(group_of(node_of(entry)), part) : entry;
      }
    }
    for (std::uint64_t bits = group.present & bits_of<Shift>(part); bits != 0; bits &= bits - 1) {
      const auto index = static_cast<unsigned>(std::countr_zero(bits));
      Address entry = group.get(index);
      if constexpr (Shift > leaf_shift) {
        if (is_node(entry))
          entry =
              first_in<Shift - 6>(group_of(node_of(entry)), part.clip(span_of<Shift>(index, part)));
      }
      if (entry != 0) return entry;
    }
    return 0;
  }

  static void fill(Group group, std::uint64_t run, Address value) {
    group.present = value != 0 ? group.present | run : group.present & ~run;
    if (value == 0) return;
    Entry* const end = group.entries + (64 - std::countl_zero(run));
#pragma GCC unroll 4
    for (Entry* entry = group.entries + std::countr_zero(run); entry < end; ++entry)
      entry->store(value, std::memory_order_release);
  }

  template <int Shift>
  void assign_in(Group group, Range part, Address value) {
    std::uint64_t bits = bits_of<Shift>(part);
    if constexpr (Shift == leaf_shift) {
      fill(group, bits, value);
    } else {
      for (bits &= value != 0 ? bits : group.present; bits != 0; bits &= bits - 1) {
        const auto index = static_cast<unsigned>(std::countr_zero(bits));
        const Range span = span_of<Shift>(index, part);
        const bool whole = part.contains(span);
        Address entry = group.get(index);
        if (!is_node(entry) && !whole && entry != value) {
          Node* node = pool_below<Shift>().take();
          // So that no guess in a node is null.
          if (node->entries[0].load(std::memory_order_relaxed) == 0)
            fill(group_of(node), ~std::uint64_t{0}, value);
          fill(group_of(node), ~std::uint64_t{0}, entry);
          entry = reinterpret_cast<Address>(node) + 1;
          fill(group, bits & -bits, entry);
        }
        if (is_node(entry)) {
          Node* node = node_of(entry);
          assign_in<Shift - 6>(group_of(node), part.clip(span), whole ? 0 : value);
          if (node->present != 0) continue;
          pool_below<Shift>().give_back(node);
        }
        fill(group, bits & -bits, value);
      }
    }
  }

  Top* top_ = nullptr;
  Pool<Node> pools_[3];
};

}  // namespace memfeed
