// SPDX-License-Identifier: GPL-2.0

#include <linux/kallsyms.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/nsproxy.h>
#include <linux/ratelimit.h>
#include <linux/rcupdate.h>
#include <linux/scatterlist.h>
#include <linux/slab.h>
#include <linux/timer.h>
#include <linux/workqueue.h>
#include <net/net_namespace.h>

struct workqueue_struct *cmx_shim_alloc_workqueue(const char *name, unsigned int flags,
						  int max_active)
{
	return alloc_workqueue("%s", flags, max_active, name);
}

void cmx_shim_init_work(struct work_struct *work, work_func_t func, struct lock_class_key *key)
{
	__INIT_WORK_KEY(work, func, 0, key);
}

bool cmx_shim_queue_work(struct workqueue_struct *wq, struct work_struct *work)
{
	return queue_work(wq, work);
}

void cmx_shim_timer_setup(struct timer_list *timer, void (*func)(struct timer_list *))
{
	timer_setup(timer, func, 0);
}

/* Without CONFIG_TASKS_RCU this is a plain grace period, which misses a preempted task. */
void cmx_shim_wait_for_preempted_tasks(void)
{
	synchronize_rcu_tasks();
}

void cmx_shim_ratelimit_default_init(struct ratelimit_state *state)
{
	ratelimit_default_init(state);
}

unsigned long cmx_shim_jiffies(void)
{
	return jiffies;
}

unsigned long cmx_shim_totalram_pages(void)
{
	return totalram_pages();
}

void *cmx_shim_kmalloc_node(size_t size, gfp_t gfp, int node)
{
	return kmalloc_node(size, gfp, node);
}

struct page *cmx_shim_alloc_pages_node(int node, gfp_t gfp, unsigned int order)
{
	return alloc_pages_node(node, gfp, order);
}

/* alloc_pages_exact_nid(), which is not exported. */
void *cmx_shim_alloc_pages_exact_node(int node, size_t size, gfp_t gfp)
{
	unsigned int order = get_order(size);
	struct page *page = alloc_pages_node(node, gfp, order);
	size_t used = PAGE_ALIGN(size);

	if (!page)
		return NULL;
	split_page(page, order);
	free_pages_exact(page_address(page) + used, (PAGE_SIZE << order) - used);
	return page_address(page);
}

void *cmx_shim_page_address(struct page *page)
{
	return page_address(page);
}

int cmx_shim_page_ref_count(struct page *page)
{
	return page_ref_count(page);
}

void cmx_shim_put_page(struct page *page)
{
	put_page(page);
}

void cmx_shim_sg_set_buf(struct scatterlist *sg, const void *buf, unsigned int len)
{
	sg_set_buf(sg, buf, len);
}

void *cmx_shim_sg_virt(struct scatterlist *sg)
{
	return sg_virt(sg);
}

struct net *cmx_shim_get_init_net(void)
{
	return get_net(&init_net);
}

struct net *cmx_shim_get_current_net(void)
{
	/* An exiting task has given up its namespaces. */
	return get_net(current->nsproxy ? current->nsproxy->net_ns : &init_net);
}

struct net *cmx_shim_get_net(struct net *net)
{
	return get_net(net);
}

void cmx_shim_put_net(struct net *net)
{
	put_net(net);
}

struct kobject *cmx_shim_module_kobject(struct module *mod)
{
	return &mod->mkobj.kobj;
}

const char *cmx_shim_module_name(struct module *mod)
{
	return mod->name;
}

int cmx_shim_notifier_from_errno(int err)
{
	return notifier_from_errno(err);
}

unsigned int cmx_shim_num_cpu_nodes(void)
{
	return num_node_state(N_CPU);
}

/* What spin_lock_irqsave() does about interrupts: nothing on RT, where they are threads. */
unsigned long cmx_shim_irq_save_for_spinlock(void)
{
	unsigned long flags = 0;

	if (!IS_ENABLED(CONFIG_PREEMPT_RT))
		local_irq_save(flags);
	return flags;
}

void cmx_shim_irq_restore_for_spinlock(unsigned long flags)
{
	if (!IS_ENABLED(CONFIG_PREEMPT_RT))
		local_irq_restore(flags);
}

void cmx_shim_sprint_symbol(char *buffer, unsigned long address)
{
	sprint_symbol_no_offset(buffer, address);
}

/* Copies the name of the running program, and returns its process id. */
pid_t cmx_shim_current_program(char *name, size_t size)
{
	strscpy(name, current->group_leader->comm, min_t(size_t, size, TASK_COMM_LEN));
	return task_tgid_nr(current);
}

/* Whether @self, which is loaded, can see a module of this name that did not come with the kernel. */
bool cmx_shim_module_is_out_of_tree(struct module *self, const char *name)
{
	struct kobject *found = kset_find_obj(self->mkobj.kobj.kset, name);
	struct module *mod = found ? container_of(found, struct module_kobject, kobj)->mod : NULL;
	bool result = mod && test_bit(TAINT_OOT_MODULE, &mod->taints);

	kobject_put(found);
	return result;
}
