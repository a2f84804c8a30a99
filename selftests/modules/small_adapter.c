// SPDX-License-Identifier: GPL-2.0
/*
 * Makes rxe and siw behave like an adapter with a small send queue.
 *
 * Real adapters refuse queue pairs that are within their advertised limits:
 * mlx5 says -ENOMEM once many SGEs have widened its work requests. The software
 * providers never do, so this module wraps their create_qp verb. It spares the
 * CM's datagram queue pairs, user space and ib_srp, so that one device can carry
 * both a cramped target and its initiator. For tests only.
 */

#include <linux/module.h>
#include <linux/rcupdate.h>
#include <linux/srcu.h>
#include <rdma/ib_verbs.h>

static unsigned int max_send_wr = UINT_MAX;
module_param(max_send_wr, uint, 0644);
MODULE_PARM_DESC(max_send_wr, "Refuse a deeper send queue; 0 refuses every one");

static unsigned int narrow_sge;
module_param(narrow_sge, uint, 0644);
MODULE_PARM_DESC(narrow_sge, "Accept any depth with at most this many send SGEs");

static unsigned int error = ENOMEM;
module_param(error, uint, 0644);
MODULE_PARM_DESC(error, "The errno of a refusal, as a positive number");

static unsigned int refusals;
module_param(refusals, uint, 0644);
MODULE_PARM_DESC(refusals, "Queue pairs refused so far");

static unsigned int last_send_wr;
module_param(last_send_wr, uint, 0444);
MODULE_PARM_DESC(last_send_wr, "Send queue depth of the last queue pair accepted");

static unsigned int last_send_sge;
module_param(last_send_sge, uint, 0444);
MODULE_PARM_DESC(last_send_sge, "Send SGEs of the last queue pair accepted");

typedef int (*create_qp_fn)(struct ib_qp *qp, struct ib_qp_init_attr *attr,
			    struct ib_udata *udata);

static create_qp_fn rxe_create_qp, siw_create_qp;

/* Held around the provider's verb, which sleeps, so that unloading can wait. */
DEFINE_STATIC_SRCU(callers);

static create_qp_fn *provider_verb(const struct ib_device *device)
{
	switch (device->ops.driver_id) {
	case RDMA_DRIVER_RXE:
		return &rxe_create_qp;
	case RDMA_DRIVER_SIW:
		return &siw_create_qp;
	default:
		return NULL;
	}
}

static bool is_spared(const struct ib_qp *qp, const struct ib_udata *udata)
{
	const char *owner;

	if (udata || qp->qp_type != IB_QPT_RC)
		return true;

	/* rdma_cm owns every queue pair that it creates, so ask the PD. */
	owner = qp->pd->res.kern_name;
	return owner && !strcmp(owner, "ib_srp");
}

static int create_limited(create_qp_fn create, struct ib_qp *qp,
			  struct ib_qp_init_attr *attr)
{
	const struct ib_qp_cap asked = attr->cap;
	unsigned int limit = UINT_MAX;
	int ret = 0;

	kernel_param_lock(THIS_MODULE);
	if (asked.max_send_sge > narrow_sge)
		limit = max_send_wr;
	if (asked.max_send_wr > limit) {
		refusals++;
		ret = -(int)clamp(error, 1, MAX_ERRNO);
	}
	kernel_param_unlock(THIS_MODULE);

	ret = ret ?: create(qp, attr, NULL);
	if (ret)
		return ret;

	/* The providers round the queue up, which must not lift the limit. */
	attr->cap.max_send_wr = min(attr->cap.max_send_wr, limit);
	WRITE_ONCE(last_send_wr, asked.max_send_wr);
	WRITE_ONCE(last_send_sge, asked.max_send_sge);
	return 0;
}

static int small_create_qp(struct ib_qp *qp, struct ib_qp_init_attr *attr,
			   struct ib_udata *udata)
{
	create_qp_fn create = READ_ONCE(*provider_verb(qp->device));

	guard(srcu)(&callers);
	if (is_spared(qp, udata))
		return create(qp, attr, udata);
	return create_limited(create, qp, attr);
}

static int small_adapter_add(struct ib_device *device)
{
	create_qp_fn *verb = provider_verb(device);

	if (!verb)
		return -EOPNOTSUPP;

	WRITE_ONCE(*verb, device->ops.create_qp);
	/* Whoever finds the wrapper must find the provider's verb too. */
	smp_store_release(&device->ops.create_qp, small_create_qp);
	return 0;
}

static void small_adapter_remove(struct ib_device *device, void *data)
{
	WRITE_ONCE(device->ops.create_qp, *provider_verb(device));
}

static struct ib_client small_adapter_client = {
	.name = KBUILD_MODNAME,
	.add = small_adapter_add,
	.remove = small_adapter_remove,
};

static int __init small_adapter_init(void)
{
	return ib_register_client(&small_adapter_client);
}

static void __exit small_adapter_exit(void)
{
	ib_unregister_client(&small_adapter_client);

	/* Wait for callers on their way into the wrapper, in it, and on their way out. */
	synchronize_rcu_tasks();
	synchronize_srcu(&callers);
	synchronize_rcu_tasks();
}

module_init(small_adapter_init);
module_exit(small_adapter_exit);

MODULE_DESCRIPTION("Makes rxe and siw refuse deep send queues, for tests");
MODULE_LICENSE("GPL");
