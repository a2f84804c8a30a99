#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The build and the module refuse an RDMA core that is not the kernel's own.
. "$(dirname "$0")/lib/core.sh"
. "$(dirname "$0")/lib/net.sh"
. "$(dirname "$0")/lib/srp.sh"

# The kernel's own rdma_cm, less the mark that says so.
setup() {
	modprobe rdma_cm
	sed 's/intree=Y/intrex=Y/' "$(modinfo -n rdma_cm)" >"$TMP/rdma_cm.ko"
}

refuses_to_build() {
	local kernel=$TMP/kernel release=7.3.0-vendor check=$SELFTESTS/../scripts/check-kernel
	local modules=/lib/modules/$release said

	mkdir -p "$kernel"/{include/{config,generated},rust} "$modules/updates"
	defer rm -r "$modules"
	touch "$kernel"/{Module.symvers,rust/libkernel.rmeta}
	printf 'CONFIG_%s\n' {MODULES,RUST,INFINIBAND_ADDR_TRANS,CONFIGFS_FS}=y \
		{RUSTC,BINDGEN}_VERSION_TEXT='tool --version' >"$kernel/include/config/auto.conf"
	export RUSTC='/bin/echo tool' BINDGEN='/bin/echo tool'
	echo "#define UTS_RELEASE \"$release\"" >"$kernel/include/generated/utsrelease.h"
	cp "$(modinfo -n ib_core)" "$modules/updates"
	depmod "$release" 2>/dev/null
	said=$("$check" "$kernel" 2>&1) || fail "refused the kernel's own core: $said"
	sed -i 's/intree=Y/intrex=Y/' "$modules/updates/ib_core.ko"
	if said=$("$check" "$kernel" 2>&1); then fail "let a foreign core pass: $said"; fi
	assert_match "$said" "replaced by .*/updates/ib_core.ko" "message"
}

refuses_to_load() {
	unload_tree rdma_cm
	insmod "$TMP/rdma_cm.ko"
	defer unload_tree rdma_cm
	not insert_module rdma_cmx
	klog_has "cannot load because rdma_cm is not the kernel's own"
}

loads_on_the_kernels_own() { load_module rdma_cmx; }

run_tests refuses_to_build refuses_to_load loads_on_the_kernels_own
