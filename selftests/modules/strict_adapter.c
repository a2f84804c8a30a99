// SPDX-License-Identifier: GPL-2.0
/*
 * Makes an rxe or siw device as strict as a real adapter. For tests only.
 *
 * Load this with the device's name before adding the device. rxe then gets a
 * real dma_device, whose bus addresses are laid out to equal kernel addresses.
 * So it works unchanged, yet reaches only what the DMA API has given it: under
 * swiotlb=force a bounce buffer, which a missing sync leaves stale. siw gets
 * none, since TCP would go on reading a buffer after its completion.
 *
 * Either refuses, with a warning, a post that a real driver would get wrong.
 */

#include <linux/dma-direct.h>
#include <linux/inet.h>
#include <linux/inetdevice.h>
#include <linux/kprobes.h>
#include <linux/module.h>
#include <linux/platform_device.h>
#include <linux/vmalloc.h>
#include <linux/xarray.h>
#include <rdma/ib_verbs.h>
#include <rdma/iw_cm.h>

#define HOG_SIZE SZ_4K
#define HOG_COUNT (SZ_64M / HOG_SIZE)

static char *device_name = "";
module_param_named(device, device_name, charp, 0444);
MODULE_PARM_DESC(device, "The name of the device to come");

static bool hides_bouncing;
module_param(hides_bouncing, bool, 0444);
MODULE_PARM_DESC(hides_bouncing, "Need syncs and claim no bounce buffers, as without coherent DMA");

static bool no_inline;
module_param(no_inline, bool, 0444);
MODULE_PARM_DESC(no_inline, "Refuse a queue pair with inline data");

static unsigned int max_sge;
module_param(max_sge, uint, 0444);
MODULE_PARM_DESC(max_sge, "Advertise this many SGEs for a connected queue pair, and refuse more");

static bool no_last_wqe;
module_param(no_last_wqe, bool, 0444);
MODULE_PARM_DESC(no_last_wqe, "Never report a queue pair's last receive, like qedr and irdma");

static bool no_ipv6;
module_param(no_ipv6, bool, 0444);
MODULE_PARM_DESC(no_ipv6, "Refuse to listen on IPv6, like erdma");

static bool ignores_new_addresses;
module_param(ignores_new_addresses, bool, 0444);
MODULE_PARM_DESC(ignores_new_addresses, "Be deaf on a wildcard that had no address, like irdma");

static bool listens_first;
module_param(listens_first, bool, 0644);
MODULE_PARM_DESC(listens_first, "Hold empty WRITEs back until the first other send, like MPA v1");

static bool loses_acks;
module_param(loses_acks, bool, 0644);
MODULE_PARM_DESC(loses_acks, "Complete no empty WRITE, like an iWARP adapter with a dead peer");

static atomic_t empty_writes;
module_param_named(empty_writes, empty_writes.counter, int, 0444);
MODULE_PARM_DESC(empty_writes, "How many posts have begun with an empty RDMA WRITE");

/* By QP number: the wr_id of the WRITE that is held back, and whether the QP has sent. */
static DEFINE_XARRAY(held_writes);
static DEFINE_XARRAY(has_sent);

static struct ib_device *adapter;
static enum rdma_driver_id provider_id;
static struct platform_device *bus;
static int (*provider_create_qp)(struct ib_qp *qp, struct ib_qp_init_attr *attr,
				 struct ib_udata *udata);
static int (*provider_post_send)(struct ib_qp *qp, const struct ib_send_wr *wr,
				 const struct ib_send_wr **bad_wr);
static int (*provider_listen)(struct iw_cm_id *id, int backlog);
static void (*core_event)(struct ib_event *event, void *context);
static dma_addr_t *hogged;
static unsigned int hog_count;
static void *hog_memory;

static void filter_event(struct ib_event *event, void *context)
{
	if (event->event != IB_EVENT_QP_LAST_WQE_REACHED)
		core_event(event, context);
}

/* Whether a driver would use an SGE that the chain does not have. */
static bool misleads_driver(const struct ib_send_wr *wr)
{
	const struct ib_send_wr *next = wr->next;

	/* c4iw_post_send() looks at the first SGE of both. */
	if (wr->opcode == IB_WR_RDMA_WRITE && next && next->opcode == IB_WR_SEND && !next->next &&
	    (!wr->num_sge || !next->num_sge))
		return true;
	/* irdma_uk_rdma_write() goes by the pointer. */
	for (; wr; wr = wr->next)
		if (wr->opcode == IB_WR_RDMA_WRITE && !wr->num_sge && wr->sg_list)
			return true;
	return false;
}

static void release_held_write(struct ib_qp *qp)
{
	void *held = xa_erase(&held_writes, qp->qp_num);
	const struct ib_send_wr *bad_wr;
	struct ib_rdma_wr write = {
		.wr.wr_id = xa_to_value(held),
		.wr.opcode = IB_WR_RDMA_WRITE,
		.wr.send_flags = IB_SEND_SIGNALED,
	};

	if (held)
		provider_post_send(qp, &write.wr, &bad_wr);
}

static int strict_post_send(struct ib_qp *qp, const struct ib_send_wr *wr,
			    const struct ib_send_wr **bad_wr)
{
	if (qp->uobject || qp->qp_type != IB_QPT_RC)
		return provider_post_send(qp, wr, bad_wr);

	if (WARN(misleads_driver(wr), "a request without SGEs would mislead a driver\n")) {
		*bad_wr = wr;
		return -EINVAL;
	}
	if (wr->opcode == IB_WR_RDMA_WRITE && !wr->num_sge) {
		atomic_inc(&empty_writes);
		if (loses_acks || (listens_first && !xa_load(&has_sent, qp->qp_num)))
			return xa_insert(&held_writes, qp->qp_num, xa_mk_value(wr->wr_id),
					 GFP_ATOMIC);
	} else if (listens_first) {
		/* A target sends only in answer to a message. */
		xa_store(&has_sent, qp->qp_num, xa_mk_value(1), GFP_ATOMIC);
		release_held_write(qp);
	}
	return provider_post_send(qp, wr, bad_wr);
}

static int strict_create_qp(struct ib_qp *qp, struct ib_qp_init_attr *attr, struct ib_udata *udata)
{
	int err;

	if (udata || qp->qp_type != IB_QPT_RC)
		return provider_create_qp(qp, attr, udata);

	if ((no_inline && attr->cap.max_inline_data) ||
	    (max_sge && attr->cap.max_send_sge > max_sge))
		return -EINVAL;
	if (no_last_wqe) {
		core_event = qp->event_handler;
		qp->event_handler = filter_event;
	}
	err = provider_create_qp(qp, attr, udata);
	if (!err) {
		xa_erase(&held_writes, qp->qp_num);
		xa_erase(&has_sent, qp->qp_num);
	}
	return err;
}

static bool has_address(struct ib_device *device)
{
	struct net_device *netdev = ib_device_get_netdev(device, 1);
	struct in_device *addresses = netdev ? in_dev_get(netdev) : NULL;
	bool found = addresses && rcu_access_pointer(addresses->ifa_list);

	if (addresses)
		in_dev_put(addresses);
	dev_put(netdev);
	return found;
}

static int strict_create_listen(struct iw_cm_id *id, int backlog)
{
	if (no_ipv6 && id->local_addr.ss_family == AF_INET6)
		return -EAFNOSUPPORT;
	if (ignores_new_addresses && inet_addr_is_any(&id->local_addr) && !has_address(id->device))
		return 0;
	return provider_listen(id, backlog);
}

/* The core has asked the device what it can do, and has told no client of it yet. */
static int registering(struct kprobe *probe, struct pt_regs *regs)
{
	struct ib_device *device = (void *)regs_get_kernel_argument(regs, 0);

	if (strcmp(device->name, device_name) || !try_module_get(THIS_MODULE))
		return 0;

	adapter = device;
	provider_id = device->ops.driver_id;
	provider_create_qp = device->ops.create_qp;
	provider_post_send = device->ops.post_send;
	provider_listen = device->ops.iw_create_listen;
	device->ops.create_qp = strict_create_qp;
	device->ops.post_send = strict_post_send;
	if (device->ops.iw_create_listen)
		device->ops.iw_create_listen = strict_create_listen;
	else
		device->dma_device = &bus->dev;
	if (max_sge) {
		device->attrs.max_send_sge = max_sge;
		device->attrs.max_sge_rd = max_sge;
	}
	return 0;
}

static int is_our_bus(struct kretprobe_instance *call, struct pt_regs *regs)
{
	return !hides_bouncing || (void *)regs_get_kernel_argument(regs, 0) != &bus->dev;
}

static int claim_no_limit(struct kretprobe_instance *call, struct pt_regs *regs)
{
	regs_set_return_value(regs, SIZE_MAX);
	return 0;
}

static struct kprobe registration = {
	.symbol_name = "ib_cache_setup_one",
	.pre_handler = registering,
};

static struct kretprobe mapping_size = {
	.kp.symbol_name = "dma_max_mapping_size",
	.entry_handler = is_our_bus,
	.handler = claim_no_limit,
};

static void release_hogged(unsigned int one_in)
{
	for (unsigned int i = 0; i < hog_count; i += one_in) {
		if (hogged[i])
			dma_unmap_single(&bus->dev, hogged[i], HOG_SIZE, DMA_TO_DEVICE);
		hogged[i] = 0;
	}
}

static int set_hog(const char *text, const struct kernel_param *param)
{
	unsigned int one_in;
	int err = kstrtouint(text, 0, &one_in);

	if (err || !hogged)
		return err ?: -ENODEV;

	release_hogged(1);
	for (hog_count = 0; one_in != 1 && hog_count < HOG_COUNT; hog_count++) {
		hogged[hog_count] = dma_map_single_attrs(&bus->dev, hog_memory, HOG_SIZE,
							 DMA_TO_DEVICE, DMA_ATTR_NO_WARN);
		if (dma_mapping_error(&bus->dev, hogged[hog_count]))
			break;
	}
	if (one_in)
		release_hogged(one_in);
	return 0;
}

static const struct kernel_param_ops hog_ops = { .set = set_hog };
module_param_cb(leave_one_in, &hog_ops, NULL, 0200);
MODULE_PARM_DESC(leave_one_in, "Take all bounce buffers but every Nth 4 KiB; 0 leaves none");

static int set_disguise(const char *text, const struct kernel_param *param)
{
	bool disguised;
	int err = kstrtobool(text, &disguised);

	if (err || !adapter)
		return err ?: -ENODEV;

	adapter->ops.driver_id = disguised ? RDMA_DRIVER_UNKNOWN : provider_id;
	return 0;
}

static const struct kernel_param_ops disguise_ops = { .set = set_disguise };
module_param_cb(disguised, &disguise_ops, NULL, 0200);
MODULE_PARM_DESC(disguised, "Name no driver, so that a module loaded now takes it for hardware");

static int strict_add(struct ib_device *device)
{
	return device->ops.create_qp == strict_create_qp ? 0 : -EOPNOTSUPP;
}

static void strict_remove(struct ib_device *device, void *data)
{
	kernel_param_lock(THIS_MODULE);
	adapter = NULL;
	kernel_param_unlock(THIS_MODULE);
	module_put(THIS_MODULE);
}

static struct ib_client client = {
	.name = KBUILD_MODNAME,
	.add = strict_add,
	.remove = strict_remove,
};

static int make_bus(void)
{
	struct bus_dma_region *map;

	bus = platform_device_register_simple(KBUILD_MODNAME, PLATFORM_DEVID_NONE, NULL, 0);
	if (IS_ERR(bus))
		return PTR_ERR(bus);

	/* The list ends with an empty entry, and the device frees it. */
	map = kzalloc_objs(*map, 2);
	if (!map) {
		platform_device_unregister(bus);
		return -ENOMEM;
	}
	map->size = virt_to_phys(high_memory - 1) + 1;
	map->dma_start = (unsigned long)high_memory - map->size;
	bus->dev.dma_range_map = map;
	dma_coerce_mask_and_coherent(&bus->dev, DMA_BIT_MASK(64));
	return 0;
}

static int __init strict_adapter_init(void)
{
	int err = make_bus();

	if (err)
		return err;
	err = ib_register_client(&client);
	if (err)
		goto remove_bus;
	err = register_kretprobe(&mapping_size);
	if (err)
		goto remove_client;
	err = register_kprobe(&registration);
	if (err)
		goto remove_probe;

	hog_memory = kzalloc(HOG_SIZE, GFP_KERNEL);
	if (hog_memory)
		hogged = vcalloc(HOG_COUNT, sizeof(*hogged));
	return 0;

remove_probe:
	unregister_kretprobe(&mapping_size);
remove_client:
	ib_unregister_client(&client);
remove_bus:
	platform_device_unregister(bus);
	return err;
}

static void __exit strict_adapter_exit(void)
{
	unregister_kprobe(&registration);
	unregister_kretprobe(&mapping_size);
	ib_unregister_client(&client);
	release_hogged(1);
	xa_destroy(&held_writes);
	xa_destroy(&has_sent);
	vfree(hogged);
	kfree(hog_memory);
	platform_device_unregister(bus);
}

module_init(strict_adapter_init);
module_exit(strict_adapter_exit);

MODULE_DESCRIPTION("Gives rxe real DMA, and rxe and siw the habits of adapters, for tests");
MODULE_LICENSE("GPL");
