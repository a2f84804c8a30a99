#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Loading, serving and unloading leave nothing behind, however often.
#
#   CMX_FULL=1  20 rounds in place of 6
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"

setup() {
	rig_loop siw
	DEVICES=("$RDMA_DEV") ADDRESSES=("$ADDR6")
	rig_loop rxe
	DEVICES+=("$RDMA_DEV") ADDRESSES+=("$ADDR4")
	initiator_load
	backstore_block disk 4
	not module_loaded rdma_cmx
}

many_rounds() {
	local round

	resources_mark
	for ((round = 0; round < (CMX_FULL ? 20 : 6); round++)); do
		RDMA_DEV=${DEVICES[round % 2]}
		target_load
		target_export
		srp_login "address=${ADDRESSES[round % 2]}" queue_size=8
		copy_verify "$DISK"
		srp_logout
		target_unload
		unload_module rdma_cmx
		resources_check
	done
}

unloads_under_a_logged_in_initiator() {
	resources_mark
	target_load
	target_export
	srp_login
	target_unload
	srp_logout
	resources_check
}

# With a cpumask of one CPU, every work item of the target runs there.
an_operator_places_the_workqueues() {
	local queue

	target_load srpt_rs unbound_workqueues=1
	for queue in srpt_rs srpt_rs_submit; do put "/sys/bus/workqueue/devices/$queue/cpumask" 1; done
	target_export
	srp_login
	probe_calls target_submit
	taskset -c $(($(nproc) - 1)) dd if="$DISK" of=/dev/null bs=4k count=50 iflag=direct status=none
	assert_eq "$(probed_calls | cut -d ' ' -f 1 | sort -u)" "[000]" "the CPUs that submit"
}

run_tests many_rounds unloads_under_a_logged_in_initiator an_operator_places_the_workqueues
