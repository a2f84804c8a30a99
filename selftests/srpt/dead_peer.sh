#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The session of an initiator that has gone silent ends, and that of an idle one stays.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"

SHORT=$((6 * PATIENCE))

setup() {
	target_load srpt_rs
	DEFAULT=$(<"$DEAD_PEER_TIMEOUT")
	put "$DEAD_PEER_TIMEOUT" $SHORT
	backstore_slow disk 8 500
}

# Timers may be late by an eighth.
default_is_within_two_minutes() { assert_range $((DEFAULT * 9 / 8)) 60 120 "seconds"; }

# siw keeps its sockets in the first namespace, so both ends share the device.
log_in() {
	if [[ $1 == rxe ]]; then
		rig_pair rxe
		link_prepare
		tpg_add
		lun_add
		acl_add "$(initiator_id 0 "$PEER_RDMA_DEV")"
		srp_login "device=$PEER_RDMA_DEV" "netns=$PEER_NS" ch_count=2
	else
		rig_loop siw
		target_export
		srp_login ch_count=2
	fi
	channels_are 2
}

dies() {
	if [[ $RDMA_DEV == rxe* ]]; then
		link_cut
		defer link_restore
	else
		NETDEV=lo drop_arriving "match ip dst $ADDR4/32"
	fi
	wait_for 60 channels_are 0
	klog_has 'closed because the initiator has stopped answering'
}

# idle rxe|siw
idle() {
	local before

	log_in "$1"
	before=$(ls "$CHANNELS")
	sleep $((2 * SHORT))
	assert_eq "$(ls "$CHANNELS")" "$before" "the channels of a live initiator"
	copy_verify "$DISK"
	srp_undisturbed
	dies
}

has_commands() { (($(channel_sum in_flight) > 0)); }

# busy rxe|siw: the responses are sent after its death.
busy() {
	log_in "$1"
	put "/sys/class/srp_remote_ports/port-$SRP_HOST:1/fast_io_fail_tmo" 0
	dd if="$DISK" of=/dev/null bs=256k count=32 iflag=direct 2>/dev/null &
	wait_for 30 has_commands
	dies
}

run_tests default_is_within_two_minutes {idle,busy}" "{rxe,siw}
