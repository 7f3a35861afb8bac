// SPDX-License-Identifier: GPL-2.0 OR BSD-3-Clause
/*
 * Test-only module for the rxe-vm guest: makes soft-RoCE devices removable
 * while in use, like hardware ones. Never load it on a real machine.
 *
 * It must be loaded before ib_uverbs. Clients see a new device in the order
 * they registered, so the device is then patched before it can be opened.
 * There is no exit function: patched devices point into this module.
 */
#include <linux/mm.h>
#include <linux/module.h>
#include <rdma/ib_verbs.h>

static bool removable = true;
module_param(removable, bool, 0644);
MODULE_PARM_DESC(removable, "N: removing a device added from now on waits for its users, as stock");

static typeof_member(struct ib_device_ops, mmap) stock_mmap;
static typeof_member(struct ib_device_ops, modify_qp) stock_modify_qp;

/*
 * The presence of this op is what makes uverbs destroy a user's objects, send
 * DEVICE_FATAL and answer EIO, instead of waiting for the user to close.
 */
static void disassociate(struct ib_ucontext* context) {}

/*
 * rxe ties each queue mapping to a record whose release follows pointers to
 * the user context and the device. Disassociation frees both, so a later
 * munmap would be a use after free. The tie is cut here, at once: the record
 * then goes with its queue, and the pages stay valid until munmap because
 * remap_vmalloc_range() took a reference on each.
 */
static int mmap_untied(struct ib_ucontext* context, struct vm_area_struct* vma) {
  static const struct vm_operations_struct no_ops;
  int err = stock_mmap(context, vma);

  if (err) return err;
  vma->vm_ops->close(vma);
  vma->vm_ops = &no_ops;
  vma->vm_private_data = NULL;
  return 0;
}

/*
 * rxe reads retry_cnt 7 as "for ever"; on hardware only rnr_retry means that.
 * 6 is the nearest finite value.
 */
static int modify_qp_finite_retry(struct ib_qp* qp, struct ib_qp_attr* attr, int mask,
                                  struct ib_udata* udata) {
  if ((mask & IB_QP_RETRY_CNT) && attr->retry_cnt == 7) attr->retry_cnt = 6;
  return stock_modify_qp(qp, attr, mask, udata);
}

static int patch_device(struct ib_device* device) {
  struct ib_device_ops* ops = &device->ops;

  if (ops->driver_id != RDMA_DRIVER_RXE || ops->disassociate_ucontext) return -EOPNOTSUPP;
  stock_modify_qp = ops->modify_qp;
  ops->modify_qp = modify_qp_finite_retry;
  if (!removable) return 0;
  stock_mmap = ops->mmap;
  ops->mmap = mmap_untied;
  ops->disassociate_ucontext = disassociate;
  return 0;
}

static struct ib_client client = {
    .name = KBUILD_MODNAME,
    .add = patch_device,
};

static int __init rxe_disassociate_init(void) {
  return ib_register_client(&client);
}
module_init(rxe_disassociate_init);

MODULE_DESCRIPTION("Hardware-like removal and retry limit for rxe, for tests");
MODULE_LICENSE("Dual BSD/GPL");
