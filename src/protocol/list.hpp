#pragma once

namespace rebound::protocol {

// A base class that lets an object stand in one List for each Tag. It leaves when destroyed.
template <class Tag>
class Hook {
 public:
  Hook() = default;
  Hook(const Hook&) = delete;
  Hook& operator=(const Hook&) = delete;
  ~Hook() { unlink(); }

 private:
  template <class, class>
  friend class List;

  void unlink() {
    prev_->next_ = next_;
    next_->prev_ = prev_;
    next_ = prev_ = this;
  }

  void link_before(Hook& other) {
    next_ = &other;
    prev_ = other.prev_;
    prev_->next_ = other.prev_ = this;
  }

  Hook* next_ = this;
  Hook* prev_ = this;
};

// An intrusive list, because the fast path may not allocate. It owns nothing.
template <class T, class Tag = T>
class List {
 public:
  List() = default;
  List(const List&) = delete;
  List& operator=(const List&) = delete;
  ~List() {
    while (!empty()) head_.next_->unlink();
  }

  static bool holds(const T& item) { return hook(item).next_ != &hook(item); }
  static void remove(T& item) { hook(item).unlink(); }

  bool empty() const { return head_.next_ == &head_; }
  T* front() const { return item(head_.next_); }
  T* back() const { return item(head_.prev_); }
  T* after(const T& other) const { return item(hook(other).next_); }
  T* before(const T& other) const { return item(hook(other).prev_); }

  void push_back(T& other) { hook(other).link_before(head_); }
  void push_front(T& other) { hook(other).link_before(*head_.next_); }
  static void insert_before(T& place, T& other) { hook(other).link_before(hook(place)); }
  void push_back_once(T& other) {
    if (!holds(other)) push_back(other);
  }

  T* pop_front() { return empty() ? nullptr : &take_front(); }
  // It must not be empty.
  T& take_front() {
    Hook<Tag>* first = head_.next_;
    first->unlink();
    return *static_cast<T*>(first);
  }

  // Moves all of `other` to the end.
  void splice(List& other) {
    while (!other.empty()) push_back(other.take_front());
  }

  // `visit` may remove the item that it is given, and no other.
  template <class Visit>
  void for_each(Visit visit) const {
    for (T *current = front(), *next = nullptr; current; current = next) {
      next = after(*current);
      visit(*current);
    }
  }

 private:
  static Hook<Tag>& hook(T& other) { return other; }
  static const Hook<Tag>& hook(const T& other) { return other; }
  // The analyzer does not follow an item out of the list when it is deleted.
  // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDelete)
  T* item(Hook<Tag>* at) const { return at == &head_ ? nullptr : static_cast<T*>(at); }

  Hook<Tag> head_;
};

}  // namespace rebound::protocol
