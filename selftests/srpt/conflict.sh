#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A module that cannot work beside the loaded ones is refused with a remedy, and
# the target that is serving does not notice.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"

setup() {
	rig_loop rxe
	backstore_block disk 4
	load_module rdma_cmx
}

# keeps_out SERVING INTRUDER
keeps_out() {
	target_load "$1"
	target_export
	srp_login

	not insert_module "$2"
	klog_has 'srpt_rs: .*ib_srpt.*(rmmod|unload|modprobe -r)'
	target_is_serving "$1"
	copy_verify "$DISK"
	srp_undisturbed
	srp_logout
	srp_login

	srp_logout
	target_unload
	target_load "$2"
}

# Rust symbols carry no version. One symbol stands in for it, named after a hash
# of the shared sources, so another build differs in that name.
another_build() {
	find_module srpt_rs || MODULE_FILE=$(modinfo -n srpt_rs)
	sed -E 's/rdma_cmx_[0-9a-f]{12}_build/rdma_cmx_000000000000_build/g' "$MODULE_FILE" \
		>"$TMP/srpt_rs.ko"
	not cmp -s "$MODULE_FILE" "$TMP/srpt_rs.ko"

	not insmod "$TMP/srpt_rs.ko"
	klog_has 'srpt_rs: Unknown symbol rdma_cmx_0+_build_these_modules_together'
	not module_loaded srpt_rs
	target_load srpt_rs
}

run_tests "keeps_out ib_srpt srpt_rs" "keeps_out srpt_rs ib_srpt" another_build
