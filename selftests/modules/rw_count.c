// SPDX-License-Identifier: GPL-2.0
/*
 * Compares the counts of rdma_cmx.h with what rdma_rw_ctx_init() really takes, on
 * the device that has `address`. It all happens while loading, and nothing is
 * posted. The load fails if a count is ever too low.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/inet.h>
#include <linux/module.h>
#include <rdma/rdma_cm.h>
#include <rdma/rw.h>
#include <rdma_cmx.h>

#define MAX_TRANSFER	SZ_8M
#define MAX_ENTRIES	(MAX_TRANSFER / PAGE_SIZE + 1)
#define MEMORY_SIZE	(16 * PAGE_SIZE)

static char *address = "";
module_param(address, charp, 0444);

/* How a transfer lies in memory. Entries overlap, as nothing is transferred. */
static const struct layout {
	u32 first_offset, entry_size, stride;
} layouts[] = {
	{ 0, PAGE_SIZE, 2 * PAGE_SIZE },
	{ 512, PAGE_SIZE, 2 * PAGE_SIZE },
	{ PAGE_SIZE - 1, PAGE_SIZE, 2 * PAGE_SIZE },
	{ 0, 4 * PAGE_SIZE, 8 * PAGE_SIZE },
	{ 0, 512, 512 },
	{ 0, 512, 1024 },
};

/* Either side of each limit on SGEs and on the pages of an MR. */
static const u32 page_counts[] = {
	1, 2, 3, 5, 6, 7, 12, 13, 31, 32, 33, 64, 65, 255, 256, 257, 511, 512, 513, 1025, 2048,
};

static struct scatterlist *list;
static void *memory;
static u32 compared, exact, refused, too_low;

/* Returns the number of entries, or 0 if there would be too many. */
static u32 fill_list(const struct layout *layout, u32 bytes)
{
	u32 offset = layout->first_offset;
	u32 nents = DIV_ROUND_UP(offset + bytes, layout->entry_size);

	if (nents > MAX_ENTRIES)
		return 0;
	sg_init_table(list, nents);
	for (u32 i = 0; i < nents; i++) {
		u32 len = min(bytes, layout->entry_size - offset);

		sg_set_buf(&list[i], memory + i * layout->stride % MEMORY_SIZE + offset, len);
		bytes -= len;
		offset = 0;
	}
	return nents;
}

static void expect(const char *what, int used, int counted, u32 bytes, u32 nents)
{
	if (used <= counted)
		return;
	too_low++;
	pr_err_ratelimited("%s: used %d, counted %d, for %u bytes in %u entries\n",
			   what, used, counted, bytes, nents);
}

/* The plan for one command holds its transfer, its SEND and the drain. */
static void compare_plan(struct rdma_cm_id *id, u32 sges, u32 bytes, u32 nents, int used)
{
	struct rdma_cmx_demand demand = { .commands = 1, .max_transfer = bytes };
	struct rdma_cmx_sizes sizes = {};

	rdma_cmx_size_queues(id->device, id->port_num, &demand, &sizes);
	expect("MRs", id->qp->mrs_used, sizes.mrs, bytes, nents);
	if (sizes.send_sge <= sges)
		expect("send queue", used + 2, sizes.send_wr, bytes, nents);
}

static void compare(struct rdma_cm_id *id, u32 sges, const struct layout *layout, u32 bytes,
		    enum dma_data_direction dir)
{
	bool in_pages = layout->entry_size == PAGE_SIZE;
	u32 nents = fill_list(layout, bytes);
	struct rdma_rw_ctx ctx;
	int used, counted;

	if (!nents)
		return;
	used = rdma_rw_ctx_init(&ctx, id->qp, id->port_num, list, nents, 0, 0, 0, dir);
	/* An MR cannot hold gaps, nor more pages than its entries suggest. */
	if (used == -EINVAL && !in_pages) {
		refused++;
		return;
	}
	if (used < 0) {
		expect("error", -used, 0, bytes, nents);
		return;
	}
	counted = rdma_cmx_count_wrs(id->device, id->port_num, sges, nents, dir);
	expect(dir == DMA_TO_DEVICE ? "WRITE" : "READ", used, counted, bytes, nents);
	if (in_pages)
		compare_plan(id, sges, bytes, nents, used);
	compared++;
	exact += used == counted;
	/* This marks the MRs as used, so that the next transfer has to invalidate them. */
	rdma_rw_ctx_wrs(&ctx, id->qp, id->port_num, NULL, NULL);
	rdma_rw_ctx_destroy(&ctx, id->qp, id->port_num, list, nents, dir);
}

static int compare_all(struct rdma_cm_id *id, struct ib_pd *pd, struct ib_cq *cq, u32 sges)
{
	struct ib_qp_init_attr attr = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_recv_sge = 1,
			 .max_send_sge = sges, .max_rdma_ctxs = 16 },
		.qp_type = IB_QPT_RC,
	};
	int ret = rdma_create_qp(id, pd, &attr);

	if (ret)
		return ret;
	for (int l = 0; l < ARRAY_SIZE(layouts); l++) {
		for (int p = 0; p < ARRAY_SIZE(page_counts); p++) {
			u32 bytes = min(page_counts[p] * PAGE_SIZE, MAX_TRANSFER);

			compare(id, sges, &layouts[l], bytes, DMA_TO_DEVICE);
			compare(id, sges, &layouts[l], bytes - PAGE_SIZE + 512, DMA_TO_DEVICE);
			compare(id, sges, &layouts[l], bytes, DMA_FROM_DEVICE);
			compare(id, sges, &layouts[l], bytes - PAGE_SIZE + 512, DMA_FROM_DEVICE);
			cond_resched();
		}
	}
	rdma_destroy_qp(id);
	return 0;
}

static int compare_on(struct rdma_cm_id *id)
{
	struct ib_pd *pd = ib_alloc_pd(id->device, 0);
	struct rdma_cmx_payload payload = {};
	struct ib_cq *cq;
	int ret;

	if (IS_ERR(pd))
		return PTR_ERR(pd);
	cq = ib_alloc_cq_any(id->device, NULL, 64, IB_POLL_DIRECT);
	ret = PTR_ERR_OR_ZERO(cq);
	if (!ret) {
		ret = compare_all(id, pd, cq, 1) ?: compare_all(id, pd, cq, 3) ?:
		      compare_all(id, pd, cq, id->device->attrs.max_send_sge) ?:
		      rdma_cmx_get_payload(id->device, id->port_num, U32_MAX, &payload);
		ib_free_cq(cq);
	}
	ib_dealloc_pd(pd);
	pr_info("pages: mr=%lu read=%lu write=%lu\n", payload.mr / PAGE_SIZE,
		payload.read / PAGE_SIZE, payload.write / PAGE_SIZE);
	pr_info("compared=%u exact=%u refused=%u too_low=%u\n", compared, exact, refused, too_low);
	return too_low ? -ERANGE : ret;
}

static int ignore_event(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	return 0;
}

static int __init rw_count_init(void)
{
	struct sockaddr_storage storage = {};
	struct rdma_cm_id *id;
	int ret;

	id = rdma_create_id(&init_net, ignore_event, NULL, RDMA_PS_TCP, IB_QPT_RC);
	if (IS_ERR(id))
		return PTR_ERR(id);
	list = kvmalloc_array(MAX_ENTRIES, sizeof(*list), GFP_KERNEL);
	memory = kmalloc(MEMORY_SIZE, GFP_KERNEL);
	ret = list && memory ? 0 : -ENOMEM;
	ret = ret ?: inet_pton_with_scope(&init_net, AF_UNSPEC, address, NULL, &storage) ?:
		     rdma_bind_addr(id, (struct sockaddr *)&storage);
	if (!ret)
		ret = id->device ? compare_on(id) : -ENODEV;
	kfree(memory);
	kvfree(list);
	rdma_destroy_id(id);
	return ret;
}
module_init(rw_count_init);

static void __exit rw_count_exit(void)
{
}
module_exit(rw_count_exit);

MODULE_DESCRIPTION("Test of the work request counts of rdma_cmx");
MODULE_LICENSE("GPL");
