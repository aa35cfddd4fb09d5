#pragma once

#include <cstddef>

namespace memfeed {

// An intrusive queue. T has `T *previous, *next`, `List<T>* list`, and `size()` in bytes.
template <class T>
class List {
 public:
  [[nodiscard]] T* front() const { return front_; }
  [[nodiscard]] bool empty() const { return front_ == nullptr; }
  [[nodiscard]] std::size_t count() const { return count_; }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

  // Takes the item out of whichever list it is in.
  static void remove(T* item) {
    List* list = item->list;
    if (list == nullptr) return;
    (item->previous != nullptr ? item->previous->next : list->front_) = item->next;
    (item->next != nullptr ? item->next->previous : list->back_) = item->previous;
    --list->count_;
    list->bytes_ -= item->size();
    item->list = nullptr;
  }

  void move_to_back(T* item) {
    remove(item);
    item->list = this;
    item->previous = back_;
    item->next = nullptr;
    (back_ != nullptr ? back_->next : front_) = item;
    back_ = item;
    ++count_;
    bytes_ += item->size();
  }

 private:
  T *front_ = nullptr, *back_ = nullptr;
  std::size_t count_ = 0, bytes_ = 0;
};

}  // namespace memfeed
