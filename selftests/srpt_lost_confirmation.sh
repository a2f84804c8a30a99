#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A login holds even if the last message of the CM's handshake never arrives.
. "$(dirname "$0")/lib/core.sh"
. "$(dirname "$0")/lib/net.sh"
. "$(dirname "$0")/lib/srp.sh"

setup() {
	rig_pair rxe
	target_load srpt_rs
	backstore_block disk 4
	tpg_add
	lun_add 0
	acl_add "$(initiator_id 0 "$PEER_RDMA_DEV")"
	# For queue pair 1, with the attribute "ready to use".
	tc -batch - <<-EOT
		qdisc add dev $NETDEV ingress
		filter add dev $NETDEV ingress protocol ip u32 match u32 1 0xffffff at 32 \
			match u16 0x14 0xffff at 64 action drop
	EOT
}

cm_count() { cat "/sys/class/infiniband/$RDMA_DEV/ports/1/$1"; }

# The CM counts a reply once it stops resending it, which left alone takes 66 s.
reply_is_settled() { (($(cm_count cm_tx_msgs/rep) > 0)); }

first_command_confirms_the_login() {
	srp_login "device=$PEER_RDMA_DEV" "netns=$PEER_NS"
	wait_for 30 reply_is_settled
	assert_eq "$(cm_count cm_rx_msgs/rtu)" 0 "confirmations that arrived"
	copy_verify "$DISK"
	srp_undisturbed

	put "$TPG/enable" 0
	wait_for 30 channels_are 0
	wait_for 30 file_is /sys/module/rdma_cmx/statistics/disconnects_waiting 0
	assert_range "$(cm_count cm_rx_msgs/drep)" 1 16 "answers to the disconnect"
}

run_tests first_command_confirms_the_login
