#pragma once

#include <utility>

#include "recovery/agenda.hpp"

namespace rebound::recovery {

// Bounds the calls that are under way, and so their descriptors and the load on listeners.
class CallSlots {
 public:
  static constexpr size_t kSlots = 64;
  // Calls to a host that has gone quiet take long to fail, and must leave room for others.
  static constexpr size_t kUnurgentSlots = 48;
  static constexpr size_t kMostHeld = 128;

  // One task's right to a call.
  class Slot : public protocol::Hook<Slot> {
   public:
    Slot(CallSlots& slots, Agenda::Task& task) : slots_(slots), task_(task) {}
    ~Slot() { release(); }

    // If it fails, the task is woken once it has the slot.
    bool take(bool urgent) {
      if (count_) return true;
      const Line<Slot>& line = slots_.line_;
      if (slots_.has_room(urgent) && (urgent ? line.urgent.empty() : line.empty())) {
        count_in(slots_.taken_);
      } else if (!protocol::List<Slot>::holds(*this) || (urgent && !urgent_)) {
        slots_.line_.join(*this, urgent_ = urgent);
      }
      return count_ != nullptr;
    }
    // Calls to stopped peers stay open, and must not keep others from being called. False if there
    // are too many such.
    bool hold() {
      if (!held() && slots_.held_ == kMostHeld) return false;
      count_in(slots_.held_);
      return true;
    }
    bool held() const { return count_ == &slots_.held_; }
    // It keeps its place if it is still in line.
    void release() {
      if (count_) --*std::exchange(count_, nullptr);
    }

   private:
    friend CallSlots;

    void count_in(size_t& count) {
      release();
      protocol::List<Slot>::remove(*this);
      ++*(count_ = &count);
    }

    CallSlots& slots_;
    Agenda::Task& task_;
    size_t* count_ = nullptr;
    bool urgent_ = false;
  };

  // Hands free slots to those that wait. Returns whether it woke any.
  bool hand_out() {
    const size_t before = taken_;
    for (const bool urgent : {true, false}) {
      const protocol::List<Slot>& line = urgent ? line_.urgent : line_.others;
      while (has_room(urgent) && !line.empty()) {
        Slot& slot = *line.front();
        slot.count_in(taken_);
        slot.task_.wake(true);
      }
    }
    return taken_ != before;
  }

 private:
  bool has_room(bool urgent) const { return taken_ < (urgent ? kSlots : kUnurgentSlots); }

  size_t taken_ = 0;
  size_t held_ = 0;
  Line<Slot> line_;
};

}  // namespace rebound::recovery
