// Commands about the device as a whole.
#include <endian.h>

#include <cerrno>

#include "driver/command.hpp"
#include "driver/files.hpp"

namespace hns_emu {
namespace {

/// The driver's part of the GET_CONTEXT response in Linux 6.12. Installed headers may be older.
struct ContextResponse {
  uint32_t qp_table_size;
  uint32_t cqe_size;
  uint32_t srq_table_size;
  uint32_t features[5];  // none is granted
};

}  // namespace

int get_context(const Command& command) {
  File& file = command.file;
  if (command.output.size() < sizeof(ib_uverbs_get_context_resp)) return ENOSPC;
  const Stage stage = stage_of(file);
  if (stage == Stage::kStarting || stage >= Stage::kDown) return EAGAIN;
  const EventFile* events = open_event_file(file, false);
  if (events == nullptr) return errno;
  file.owner.async_events = ref_to(*events);
  file.has_context = true;

  const ib_uverbs_get_context_resp response{.async_fd = static_cast<uint32_t>(events->fd),
                                            .num_comp_vectors = 1};
  command.write_both(response, ContextResponse{kMaxQps, model().chip.cqe_size, kMaxSrqs});
  if (const uint32_t offset = model().flavor.page.key_offset) {
    command.write(reset_page_key(), sizeof response + offset);
  }
  return 0;
}

int query_device(const Command& command) {
  const uint64_t guid = htobe64(device_of(command.file).guid);
  command.write(ib_uverbs_query_device_resp{
      .fw_ver = uint64_t{1} << 32,
      .node_guid = guid,
      .sys_image_guid = guid,
      .max_mr_size = UINT64_MAX,
      .page_size_cap = 0xfffff000,
      .vendor_id = kVendorId,
      .vendor_part_id = model().chip.part_id,
      .hw_ver = model().chip.hardware_version,
      .max_qp = model().max_qps,
      .max_qp_wr = kMaxQueueDepth,
      .device_cap_flags = IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_RC_RNR_NAK_GEN,
      .max_sge = kMaxSges,
      .max_sge_rd = 1,
      .max_cq = kMaxCqs,
      .max_cqe = kMaxCqDepth,
      .max_mr = kMaxRegions,
      .max_pd = kMaxDomains,
      .max_qp_rd_atom = kMaxReads,
      .max_qp_init_rd_atom = kMaxReads,
      .atomic_cap = IBV_ATOMIC_HCA,
      .max_ah = kMaxAddressHandles,
      .max_srq = model().has_srq ? kMaxSrqs : 0,
      .max_srq_wr = model().has_srq ? kMaxQueueDepth : 0,
      .max_srq_sge = model().has_srq ? kMaxSges : 0,
      .max_pkeys = 1,
      .phys_port_cnt = 1,
  });
  return 0;
}

int query_port(const Command& command) {
  constexpr uint8_t kFourLanes = 2;
  constexpr uint8_t kLaneOf25Gbps = 32;
  constexpr uint8_t kPhysicalDisabled = 3;
  constexpr uint8_t kPhysicalLinkUp = 5;
  if (command.read<ib_uverbs_query_port>().port_num != 1) return EINVAL;
  const Stage stage = stage_of(command.file);
  const bool up =
      (stage == Stage::kUp || stage == Stage::kFailing) && !device_of(command.file).has_no_carrier;
  command.write(ib_uverbs_query_port_resp{
      .port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
      .max_msg_sz = kMaxMessage,
      .gid_tbl_len = kGidTableLength,
      .pkey_tbl_len = 1,
      .state = static_cast<uint8_t>(up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN),
      .max_mtu = IBV_MTU_4096,
      .active_mtu = IBV_MTU_4096,
      .max_vl_num = 1,
      .active_width = kFourLanes,
      .active_speed = kLaneOf25Gbps,
      .phys_state = up ? kPhysicalLinkUp : kPhysicalDisabled,
      .link_layer = IBV_LINK_LAYER_ETHERNET,
      .flags = IBV_QPF_GRH_REQUIRED,
  });
  return 0;
}

}  // namespace hns_emu
