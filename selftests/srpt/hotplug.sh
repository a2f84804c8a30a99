#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A device can go away at any moment and come back. Other devices go on serving,
# and the configuration still stands when it returns.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"

setup() {
	srp_rig rxe 4
	STEADY=("device=$RDMA_DEV" "address=$ADDR4")
	backstore_block other 4
}

start_bystander() {
	srp_login "${STEADY[@]}"
	BYSTANDER=$SRP_HOST BYSTANDER_DISK=$DISK
	load_start "$DISK" --iodepth=4 --size=128k --thinktime=5ms
	BYSTANDER_LOAD=$LOAD
}

bystander_is_undisturbed() {
	load_finish "$BYSTANDER_DISK" "$BYSTANDER_LOAD"
	srp_undisturbed "$BYSTANDER"
}

# A wait for the CM's or the initiator's timers would take 30 s or more.
unplug() {
	local start=$SECONDS

	rdma_del "$RDMA_DEV"
	assert_range $((SECONDS - start)) 0 $((25 * PATIENCE)) "seconds to remove the device"
	not grep -qsx "$RDMA_DEV" "$CHANNELS"/*/device
}

# The initiator has a device of its own, which stays.
far_initiator() {
	rig_pair rxe
	tpg_add
	lun_add
	acl_add "$(initiator_id 0 "$PEER_RDMA_DEV")"
	FAR=("device=$PEER_RDMA_DEV" "netns=$PEER_NS")
}

during_io() {
	start_bystander
	far_initiator
	put "$TPG/attrib/srp_sq_size" 64
	srp_login "${FAR[@]}"
	srp_patient
	load_start "$DISK" --iodepth=16 --thinktime=2ms

	unplug
	rdma_add "$RDMA_DEV" rxe "$NETDEV"
	load_finish "$DISK" "$LOAD"
	klog_has "host$SRP_HOST: ib_srp: reconnect succeeded"
	assert_match "$(channel_values requested_depth | xargs)" '(^| )64( |$)' "the kept srp_sq_size"
	bystander_is_undisturbed
}

unplug_in_mid_login() {
	wait_for 60 channels_are 1
	unplug
	tc qdisc delete dev "$NETDEV" root
	rdma_add "$RDMA_DEV" rxe "$NETDEV"
}

# The request arrives and the reply is lost. A later resend finds the new device.
during_login() {
	far_initiator
	wait_for 30 channels_are 0
	neighbours_fix
	tc qdisc add dev "$NETDEV" root netem loss 100%

	unplug_in_mid_login &
	srp_connect "${FAR[@]}" || log "the interrupted login failed, as it may"
	wait $!
	[[ $SRP_HOST ]] || srp_connect "${FAR[@]}"
	srp_disk 0
	copy_verify "$DISK"
}

# siw keeps its sockets in the first namespace, so both ends share the device.
under_both_ends() {
	start_bystander
	rig_loop siw
	target_export
	srp_login
	load_start "$DISK" --iodepth=16 --thinktime=2ms

	unplug
	rdma_add "$RDMA_DEV" siw "$NETDEV"
	srp_login
	copy_verify "$DISK"
	srp_logout
	bystander_is_undisturbed
}

log_in_and_out() {
	while [[ -e /sys/class/infiniband/$RDMA_DEV ]]; do
		srp_connect queue_size=4 && srp_logout && : >"$TMP/looping"
	done 2>/dev/null || true
}

among_logins() {
	rig_loop siw
	target_export
	log_in_and_out &
	wait_for 60 test -e "$TMP/looping"
	unplug
	wait $!
	rdma_add "$RDMA_DEV" siw "$NETDEV"
	srp_login
}

run_tests during_io during_login under_both_ends among_logins
