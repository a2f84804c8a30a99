// SPDX-License-Identifier: GPL-2.0

#include <linux/kprobes.h>
#include <linux/ptrace.h>

/* Fails with -EOPNOTSUPP unless the kernel has kprobes and can show them arguments. */
int cmx_shim_probe_register(struct kprobe *probe)
{
	if (!IS_ENABLED(CONFIG_HAVE_FUNCTION_ARG_ACCESS_API))
		return -EOPNOTSUPP;
	return register_kprobe(probe);
}

void cmx_shim_probe_unregister(struct kprobe *probe)
{
	unregister_kprobe(probe);
}

unsigned long cmx_shim_probe_argument(struct pt_regs *regs, unsigned int n)
{
#ifdef CONFIG_HAVE_FUNCTION_ARG_ACCESS_API
	return regs_get_kernel_argument(regs, n);
#else
	return 0;
#endif
}
