#pragma once

#include <map>
#include <optional>

#include "protocol/list.hpp"
#include "recovery/backoff.hpp"

namespace rebound::recovery {

// A queue in which the urgent go first.
template <class T, class Tag = T>
struct Line {
  bool empty() const { return urgent.empty() && others.empty(); }
  // One that stands in it already keeps its place, unless it joins as urgent.
  void join(T& item, bool is_urgent) {
    if (!is_urgent) return others.push_back_once(item);
    protocol::List<T, Tag>::remove(item);
    urgent.push_back(item);
  }

  protocol::List<T, Tag> urgent;
  protocol::List<T, Tag> others;
};

// Says which tasks have something to do, at a cost that does not grow with those that have not.
class Agenda {
 public:
  class Task;

 private:
  using Timers = std::multimap<Time, Task*>;

 public:
  class Task : public protocol::Hook<Agenda> {
   public:
    explicit Task(Agenda& agenda) : agenda_(agenda) {}
    ~Task() { wake_at(kNever); }

    void wake(bool urgently = false) {
      urgently = urgently || urgent;
      const bool ready = protocol::List<Task, Agenda>::holds(*this);
      if (ready && (woken_urgently_ || !urgently)) return;
      woken_urgently_ = urgently;
      agenda_.ready_.join(*this, urgently);
    }
    // Replaces its one timer.
    void wake_at(Time time) {
      if (timer_ && (*timer_)->first == time) return;
      if (timer_) agenda_.timers_.erase(*timer_);
      timer_.reset();
      if (time != kNever) timer_ = agenda_.timers_.emplace(time, this);
    }

    bool urgent = false;

   private:
    Agenda& agenda_;
    std::optional<Timers::iterator> timer_;
    bool woken_urgently_ = false;
  };

  // Runs some of the tasks that are due: few enough that replies to the first do not wait for the
  // last. Urgent ones cannot shut the others out.
  template <class Run>
  void run(Time now, Run run_task) {
    while (!timers_.empty() && timers_.begin()->first <= now) {
      Task& task = *timers_.begin()->second;
      task.wake_at(kNever);
      task.wake();
    }
    size_t count = 0;
    for (; count < kUrgentBatch && !ready_.urgent.empty(); ++count) {
      run_task(*ready_.urgent.pop_front());
    }
    for (count = count == 0 ? kOtherBatch : 1; count != 0 && !ready_.others.empty(); --count) {
      run_task(*ready_.others.pop_front());
    }
  }

  bool has_ready() const { return !ready_.empty(); }
  // When to run it again.
  Time next(Time now) const {
    if (has_ready()) return now;
    return timers_.empty() ? kNever : timers_.begin()->first;
  }

 private:
  static constexpr size_t kUrgentBatch = 16;
  static constexpr size_t kOtherBatch = 8;

  Line<Task, Agenda> ready_;
  Timers timers_;
};

}  // namespace rebound::recovery
