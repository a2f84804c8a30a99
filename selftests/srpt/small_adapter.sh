#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# An adapter that refuses the target's queue pair gets a smaller one, and the
# target then lives within it.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"

declare -A ERRNO=([E2BIG]=7 [ENOMEM]=12 [EINVAL]=22)

setup() {
	rig_loop siw
	SIW=("device=$RDMA_DEV" "address=$ADDR4")
	target_load
	backstore_block disk 16
	target_export
	rig_loop rxe
	target_export
	initiator_load
	load_module small_adapter
}

# halves_until_it_fits rxe|siw ERRNO_NAME
halves_until_it_fits() {
	local path=() granted

	[[ $1 == rxe ]] || path=("${SIW[@]}")
	adapter_limit 40 "${ERRNO[$2]}"
	srp_login "${path[@]}" queue_size=65
	fio_verify "$DISK" --bsrange=512-32k
	srp_undisturbed

	assert_range "$(<"$ADAPTER/refusals")" 1 32 refusals
	assert_range "$(<"$ADAPTER/last_send_wr")" 20 40 "the depth that was accepted"
	granted=$(channel_values granted_depth)
	assert_range "$granted" "$(<"$ADAPTER/last_send_wr")" 40 granted_depth
	assert_range "$(channel_values requested_depth)" 128 4096 requested_depth
	assert_eq "$(channel_values credits)" $((granted / 2)) credits
	klog_has "srpt_rs: .*send queue of $granted "
}

narrows_before_it_halves() {
	adapter_limit 40 "${ERRNO[E2BIG]}" 1
	srp_login
	assert_eq "$(<"$ADAPTER/last_send_sge")" 1 SGEs
	assert_range "$(channel_values granted_depth)" "$(channel_values requested_depth)" 8192
	copy_verify "$DISK" $((256 << 10))
}

works_at_the_floor() {
	adapter_limit 16
	srp_login
	assert_eq "$(channel_values granted_depth)" 16 granted_depth
	copy_verify "$DISK" $((512 << 10))
	srp_undisturbed
}

# ib_srp frees its QP, and last its CQs, only after srp_logout has seen the SCSI host go.
initiator_is_idle() { [[ $(rdma resource show cq) != *'[ib_srp]'* ]]; }

# refuses_below_the_floor LIMIT
refuses_below_the_floor() {
	wait_for 30 channels_are 0
	wait_for 30 initiator_is_idle
	resources_mark
	adapter_limit "$1"
	srp_refused
	klog_has 'ib_srp: SRP LOGIN REJECTED, reason 0x00010001'
	klog_has 'srpt_rs: login from .* refused: .*queue pair'
	srp_refused "${SIW[@]}"
	resources_check
	channels_are 0

	adapter_limit 4096
	srp_login
	not initiator_is_idle
}

run_tests "halves_until_it_fits rxe ENOMEM" "halves_until_it_fits siw EINVAL" \
	narrows_before_it_halves works_at_the_floor \
	"refuses_below_the_floor 15" "refuses_below_the_floor 0"
