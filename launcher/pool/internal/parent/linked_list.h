// A list whose links are inside its elements, so that moving a task from one
// list to another allocates nothing and cannot fail.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_PARENT_LINKED_LIST_H_
#define TINE_LAUNCHER_POOL_INTERNAL_PARENT_LINKED_LIST_H_

#include <cstddef>
#include <memory>
#include <utility>

namespace tine::internal {

// An element's place in at most one list at a time.
template <typename T>
struct Link {
  bool listed() const { return self != nullptr; }

  // Keeps the element alive while it is in a list.
  std::shared_ptr<T> self;
  T* previous = nullptr;
  T* next = nullptr;
};

template <typename T, Link<T> T::* kLink>
class LinkedList {
 public:
  using Pointer = std::shared_ptr<T>;

  // For range-for. The loop must not remove the element that it is at.
  struct Iterator {
    const Pointer& operator*() const { return (at->*kLink).self; }
    void operator++() { at = (at->*kLink).next; }
    bool operator==(const Iterator&) const = default;

    T* at;
  };

  LinkedList() = default;
  LinkedList(LinkedList&& other) noexcept
      : first_(std::exchange(other.first_, nullptr)),
        last_(std::exchange(other.last_, nullptr)),
        size_(std::exchange(other.size_, 0)) {}
  ~LinkedList() { Clear(); }

  bool empty() const { return size_ == 0; }
  size_t size() const { return size_; }
  // Null if the list is empty.
  T* front() const { return first_; }
  T* back() const { return last_; }
  Iterator begin() const { return {first_}; }
  Iterator end() const { return {nullptr}; }

  void PushFront(Pointer element) {
    Insert(std::move(element), nullptr, first_);
  }
  void PushBack(Pointer element) { Insert(std::move(element), last_, nullptr); }
  // `before` must be in this list.
  void InsertAfter(T& before, Pointer element) {
    Insert(std::move(element), &before, NextOf(&before));
  }

  // `element` must be in this list.
  Pointer Remove(T& element) {
    Link<T> link = std::exchange(element.*kLink, {});
    NextOf(link.previous) = link.next;
    PreviousOf(link.next) = link.previous;
    --size_;
    return std::move(link.self);
  }
  // Null if the list is empty.
  Pointer PopFront() { return first_ ? Remove(*first_) : nullptr; }
  void Clear() {
    while (!empty()) PopFront();
  }

 private:
  T*& NextOf(T* element) { return element ? (element->*kLink).next : first_; }
  T*& PreviousOf(T* element) {
    return element ? (element->*kLink).previous : last_;
  }

  void Insert(Pointer element, T* previous, T* next) {
    T* added = element.get();
    added->*kLink = {std::move(element), previous, next};
    NextOf(previous) = added;
    PreviousOf(next) = added;
    ++size_;
  }

  T* first_ = nullptr;
  T* last_ = nullptr;
  size_t size_ = 0;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_PARENT_LINKED_LIST_H_
