// Decodes commands, and decides what each stage of a reset does to them.
#include "driver/command.hpp"

#include <cerrno>
#include <mutex>

#include "driver/obstacles.hpp"

namespace hns_emu {
namespace {

/// How long a command waits for stage B to end.
constexpr Time kMailboxWait = std::chrono::seconds(1);
/// How long HIP08 waits for the loopback sends that precede a deregistration.
constexpr Time kLoopbackWait = std::chrono::milliseconds(4500);

enum class Kind {
  kCached,          // the driver knows the answer
  kSoftware,        // the driver makes something by itself
  kNewQp,           // as kSoftware on HIP09, and as kMailbox on HIP08
  kMailbox,         // the NIC has to act
  kQuery,           // the NIC has to answer
  kRelease,         // frees something in the driver; never fails
  kMailboxRelease,  // frees something in the NIC; the driver hides a failure
};

struct Handler {
  uint32_t number;
  Kind kind;
  int (*run)(const Command&);
};

constexpr uint32_t kExtended = IB_USER_VERBS_CMD_FLAG_EXTENDED;

constexpr Handler kHandlers[] = {
    {IB_USER_VERBS_CMD_GET_CONTEXT, Kind::kSoftware, get_context},
    {IB_USER_VERBS_CMD_QUERY_DEVICE, Kind::kCached, query_device},
    {IB_USER_VERBS_CMD_QUERY_PORT, Kind::kCached, query_port},
    {IB_USER_VERBS_CMD_ALLOC_PD, Kind::kSoftware, allocate_domain},
    {IB_USER_VERBS_CMD_DEALLOC_PD, Kind::kRelease, free_domain},
    {IB_USER_VERBS_CMD_REG_MR, Kind::kMailbox, register_region},
    {IB_USER_VERBS_CMD_DEREG_MR, Kind::kMailboxRelease, deregister_region},
    {IB_USER_VERBS_CMD_CREATE_AH, Kind::kSoftware, create_address_handle},
    {IB_USER_VERBS_CMD_DESTROY_AH, Kind::kRelease, destroy_address_handle},
    {IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, Kind::kSoftware, create_channel},
    {IB_USER_VERBS_CMD_CREATE_CQ, Kind::kMailbox, create_cq},
    {IB_USER_VERBS_CMD_DESTROY_CQ, Kind::kMailboxRelease, destroy_cq},
    {IB_USER_VERBS_CMD_CREATE_SRQ, Kind::kMailbox, create_srq},
    {IB_USER_VERBS_CMD_MODIFY_SRQ, Kind::kMailbox, modify_srq},
    {IB_USER_VERBS_CMD_QUERY_SRQ, Kind::kMailbox, query_srq},
    {IB_USER_VERBS_CMD_DESTROY_SRQ, Kind::kMailboxRelease, destroy_srq},
    {IB_USER_VERBS_CMD_CREATE_QP, Kind::kNewQp, create_qp},
    {IB_USER_VERBS_CMD_MODIFY_QP, Kind::kMailbox, modify_qp},
    {IB_USER_VERBS_CMD_MODIFY_QP | kExtended, Kind::kMailbox, modify_qp},
    {IB_USER_VERBS_CMD_QUERY_QP, Kind::kQuery, query_qp},
    {IB_USER_VERBS_CMD_DESTROY_QP, Kind::kMailboxRelease, destroy_qp},
};

/// Finds the request and the response buffer. Plain commands count 4-byte words with their header,
/// and start with the response's address; extended ones count 8-byte words and have a second
/// header.
bool locate_parts(const ib_uverbs_cmd_hdr& header, Command& command) {
  uint64_t response = 0;
  size_t response_size = 0;
  size_t headers = sizeof header;
  size_t total = 0;
  if ((header.command & kExtended) == 0) {
    response = command.read<uint64_t>(headers);
    response_size = header.out_words * size_t{4};
    total = header.in_words * size_t{4};
  } else {
    const auto second = command.read<ib_uverbs_ex_cmd_hdr>(headers);
    headers += sizeof second;
    response = second.response;
    response_size = (header.out_words + second.provider_out_words) * size_t{8};
    total = headers + (header.in_words + second.provider_in_words) * size_t{8};
  }
  if (total != command.input.size() || total < headers) return false;
  if (response == 0 && response_size != 0) return false;
  command.input = command.input.subspan(headers);
  command.output = {reinterpret_cast<std::byte*>(response), response_size};
  return true;
}

/// Returns the error that the device's stage gives this kind of command, after any wait.
int admit(Kind kind, Command& command) {
  const File& file = command.file;
  const bool releases = kind == Kind::kRelease || kind == Kind::kMailboxRelease;
  Stage stage = stage_of(file);
  if (stage == Stage::kGone) return releases ? 0 : EIO;
  if (kind == Kind::kNewQp) kind = model().chip.is_hip08() ? Kind::kMailbox : Kind::kSoftware;
  if (kind == Kind::kCached || kind == Kind::kSoftware || kind == Kind::kRelease) return 0;

  if (model().flavor.skips_early) {
    if (loses_commands(stage)) stage = Stage::kResetDone;
  } else {
    stage = device_of(file).sit_out(Stage::kResetting, Stage::kResetting, file.owner.epoch,
                                    now() + kMailboxWait);
  }
  if (stage < Stage::kResetting || releases) return 0;
  if (kind == Kind::kQuery) return EINVAL;
  command.skipped = true;
  return stage == Stage::kResetting ? EBUSY : 0;
}

/// The doorbells of those sends are lost in a reset.
void wait_for_loopback(const File& file) {
  Device& device = device_of(file);
  const std::lock_guard lock(device.deregistration);
  device.sit_out(Stage::kDown, Stage::kResetDone, file.owner.epoch, now() + kLoopbackWait);
}

int run_handler(const Handler& handler, Command& command) {
  const File& file = command.file;
  if (handler.kind == Kind::kMailbox || handler.kind == Kind::kNewQp) {
    if (const int error = meet_congestion(file)) return error;
  }
  if (handler.run == deregister_region && model().chip.is_hip08()) wait_for_loopback(file);
  if (const int error = admit(handler.kind, command)) return error;
  // A file takes one GET_CONTEXT, and nothing else before it.
  if (file.has_context == (handler.run == get_context)) return EINVAL;
  return handler.run(command);
}

}  // namespace

int execute_command(File& file, std::span<const std::byte> bytes) {
  Command command{file, bytes};
  const auto header = command.read<ib_uverbs_cmd_hdr>();
  if (!locate_parts(header, command)) return EINVAL;
  const Handler* handler = std::ranges::find(kHandlers, header.command, &Handler::number);
  if (handler == std::end(kHandlers)) return stage_of(file) == Stage::kGone ? EIO : EOPNOTSUPP;

  const Kind kind = handler->kind;
  const bool sets_up = kind == Kind::kSoftware || kind == Kind::kNewQp || kind == Kind::kMailbox;
  if (sets_up) take_step(file, Ambush::kAtCommand);
  const int error = run_handler(*handler, command);
  if (sets_up) take_step(file, Ambush::kAtCommand);
  return error;
}

}  // namespace hns_emu
