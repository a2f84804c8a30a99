#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The module refuses an RDMA core that is not the kernel's own.
. "$(dirname "$0")/lib/core.sh"
. "$(dirname "$0")/lib/net.sh"
. "$(dirname "$0")/lib/srp.sh"

# The kernel's own rdma_cm, less the mark that says so.
setup() {
	modprobe rdma_cm
	sed 's/intree=Y/intrex=Y/' "$(modinfo -n rdma_cm)" >"$TMP/rdma_cm.ko"
}

refuses_to_load() {
	unload_tree rdma_cm
	insmod "$TMP/rdma_cm.ko"
	defer unload_tree rdma_cm
	not insert_module rdma_cmx
	klog_has "cannot load because rdma_cm is not the kernel's own"
}

loads_on_the_kernels_own() { load_module rdma_cmx; }

run_tests refuses_to_load loads_on_the_kernels_own
