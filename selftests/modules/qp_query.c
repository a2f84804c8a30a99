// SPDX-License-Identifier: GPL-2.0
/*
 * Shows what the driver says of any program's queue pair. Write "DEVICE NUMBER"
 * to the parameter, and read the answer from it. For tests only.
 */

#include <linux/module.h>
#include <rdma/ib_verbs.h>

/* The module's parameter lock guards these. */
static char device_name[IB_DEVICE_NAME_MAX];
static u32 number;
static struct ib_qp_attr attr;
static int result = -ENODATA;

static int visit(struct ib_device *device)
{
	struct rdma_restrack_entry *entry;
	struct ib_qp_init_attr init;

	if (strcmp(dev_name(&device->dev), device_name))
		return -EOPNOTSUPP;
	entry = rdma_restrack_get_byid(device, RDMA_RESTRACK_QP, number);
	result = PTR_ERR_OR_ZERO(entry);
	if (!result) {
		result = ib_query_qp(container_of(entry, struct ib_qp, res), &attr,
				     IB_QP_AV | IB_QP_TIMEOUT | IB_QP_RETRY_CNT | IB_QP_RNR_RETRY |
				     IB_QP_MIN_RNR_TIMER, &init);
		rdma_restrack_put(entry);
	}
	return -EOPNOTSUPP;
}

static int query(const char *text, const struct kernel_param *parameter)
{
	/* Only a client is shown the devices. */
	struct ib_client client = { .name = KBUILD_MODNAME, .add = visit };
	int err;

	if (sscanf(text, "%63s %u", device_name, &number) != 2)
		return -EINVAL;
	result = -ENODEV;
	err = ib_register_client(&client);
	if (err)
		return err;
	ib_unregister_client(&client);
	return result;
}

static int show(char *page, const struct kernel_param *parameter)
{
	const struct ib_global_route *route = rdma_ah_read_grh(&attr.ah_attr);

	return result ?: sysfs_emit(page, "%pI6c %u %u %u %u %u\n", route->dgid.raw, attr.timeout,
				    attr.retry_cnt, attr.rnr_retry, attr.min_rnr_timer,
				    route->traffic_class);
}

module_param_call(query, query, show, NULL, 0600);
MODULE_PARM_DESC(query, "Peer, ACK timeout, retry count, RNR retries, RNR timer and class");

MODULE_DESCRIPTION("Queries the queue pairs of other programs");
MODULE_LICENSE("GPL");
