#pragma once

#include "job.hpp"

namespace sim {

// What every kind of run is made of. A subclass directs it, from a fiber of its own.
class Run {
 public:
  // After the last fault. It has room for retries to run out, and for a call to be made afresh.
  static constexpr Duration kPatience = 2500ms;

  // Before the first run. A process's first epoch draws a random number, which must not be taken
  // from one of the runs.
  static void prepare();
  // Returns the first violation, or nothing.
  static std::string perform(std::unique_ptr<Run> run);
  virtual ~Run() = default;

 protected:
  Run(uint64_t seed, Scheduler::Tracer tracer, Options (*draw_options)())
      : scheduler_(seed, std::move(tracer)), options_(draw_options()) {}

  virtual void direct() = 0;

  Host& add_host(uint32_t nics = 1);
  Node& start_node(Host& host, int interfaces);
  template <class Visit>
  void for_each_program(Visit visit) {
    for (Node& node : job_.nodes) {
      for (const auto& program : node.programs) visit(*program);
    }
  }
  // Waits until nothing is missing.
  void await(const std::function<std::string()>& missing);
  // Everything must finish, and be right.
  void settle();
  // Every program closes, and must leave nothing behind.
  void finish();

  Scheduler scheduler_;
  Kernel kernel_;
  const Options options_;
  Job job_{options_};
  Duration patience_ = kPatience;

 private:
  std::string unsettled();
};

}  // namespace sim
