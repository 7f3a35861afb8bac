#pragma once

#include <algorithm>

#include "model/nic.hpp"

// What all verbs have in common: taking time, meeting a reset, and being counted.
namespace sim {

inline constexpr int kNoEffect = -1;

// Fills in the calls that libibverbs leaves to the provider.
void offer_queue_operations(ibv_context& context);

inline Device& device_of(const Object& object) {
  return *object.home->life->nic;
}

// The rest of the world may move here, and a fault may strike.
inline void gap(Device& device, Fabric::Call call) {
  if (device.fabric.on_call) device.fabric.on_call(device, call);
  if (dice().one_in(device.fabric.options.preemption_odds)) {
    scheduler().sleep(dice().spread(1us, dice().one_in(8) ? 3ms : 50us));
  } else if (call == Fabric::Call::kCommand) {
    scheduler().sleep(dice().spread(2us, 60us));
  } else {
    scheduler().spend(call == Fabric::Call::kPoll ? 20ns : 100ns);
  }
}

template <class T, class Handle>
T& use(Handle* handle) {
  T& object = *static_cast<T*>(handle);
  SIM_REQUIRE(!object.destroyed, "a verbs object is used after its destroy");
  return object;
}

// Returns an error number, zero, or kNoEffect for a false success.
inline int command(const Object& object) {
  Context& context = *object.home;
  Device& device = device_of(object);
  ++context.process->usage.commands;
  if (context.process->on_command) context.process->on_command();
  gap(device, Fabric::Call::kCommand);
  if (now() < device.busy_until && device.busy_error == 0) {
    mark<"sim: a command blocks">();
    scheduler().sleep(device.busy_until - now());
  }
  if (!context.disassociated() && device.stage == Device::Stage::kResetting) {
    scheduler().sleep(std::min<Duration>(1s, device.stage_ends - now() + 1ns));
    if (!context.disassociated() && device.stage == Device::Stage::kResetting) return EBUSY;
  }
  if (context.disassociated()) return EIO;
  const bool lies = device.stage == Device::Stage::kResetDone ||
                    (device.stage == Device::Stage::kDown && device.fabric.options.lies_early);
  return lies ? kNoEffect : 0;
}

// For a command that makes or changes something.
inline int fallible_command(const Object& object) {
  const int result = command(object);
  const Device& device = device_of(object);
  return result == 0 && now() < device.busy_until && !dice().one_in(3) ? device.busy_error : result;
}

template <class T>
T* refuse(int error) {
  errno = error;
  return nullptr;
}

template <class T>
T& create(Context& context, Object& parent) {
  T& object = context.life->nic->fabric.make<T>();
  object.home = &context;
  object.context = &context;
  ++parent.users;
  const auto& homes = context.process->homes;
  SIM_REQUIRE((std::is_same_v<T, Pd>) || !context.life->nic->fabric.gives_no_cause_to_move() ||
                  std::ranges::count(homes, context.life->nic) != 0,
              "a standby device gets a queue or a pin without a fault");
  ++context.process->verbs_objects;
  return object;
}

inline void destroy(Object& object, Object* parent) {
  SIM_REQUIRE(object.users == 0, "a verbs object is destroyed while another depends on it");
  object.destroyed = true;
  if (parent) --parent->users;
  --object.home->process->verbs_objects;
}

inline bool out_of_descriptors() {
  return now() < this_process()->no_descriptors_until;
}

}  // namespace sim
