#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A channel works, and can be closed, while the last message of the CM's handshake
# is being lost.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"

setup() {
	rig_pair rxe
	target_load srpt_rs
	backstore_block disk 4
	tpg_add
	lun_add 0
	acl_add "$(initiator_id 0 "$PEER_RDMA_DEV")"
	# The reply is then resent for over two minutes.
	put "$KNOBS/cm_response_timeout" 21
}

# has_received MESSAGE
has_received() { (($(<"/sys/class/infiniband/$RDMA_DEV/ports/1/cm_rx_msgs/$1") > 0)); }

log_in_unconfirmed() {
	deafen_to_rtu
	srp_login "device=$PEER_RDMA_DEV" "netns=$PEER_NS"
	not has_received rtu
}

close_channels() {
	put "$TPG/enable" 0
	defer put "$TPG/enable" 1
	wait_for 30 channels_are 0
	wait_for 30 file_is "$STATISTICS/disconnects_waiting" 0
}

# The disconnect is lost too, and the CM would resend it for as long as the reply.
closes_by_the_deadline() {
	log_in_unconfirmed
	deafen_to_dreq in_peer
	put "$KNOBS/disconnect_timeout_ms" 500
	defer put "$KNOBS/disconnect_timeout_ms" 10000
	close_channels
	assert_eq "$(<"$STATISTICS/disconnects_timed_out")" 1 disconnects_timed_out
}

# The replies that the CM has finished with, including their resends.
replies() { cat "/sys/class/infiniband/$RDMA_DEV/ports/1/cm_tx_msgs/rep"; }
has_replied_since() { (($(replies) > $1)); }

outlasts_the_resends() {
	local before

	put "$KNOBS/cm_timers" "19 1"
	defer put "$KNOBS/cm_timers" "21 15"
	before=$(replies)
	log_in_unconfirmed
	wait_for 60 has_replied_since "$before"
	copy_verify "$DISK"
	srp_undisturbed
	not has_received rtu
	close_channels
	has_received drep
}

run_tests closes_by_the_deadline outlasts_the_resends
