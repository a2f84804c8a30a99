#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The rigs carry RDMA without our modules. If this fails, suspect the kernel or
# the machine before any other test's result.
. "$(dirname "$0")/lib/core.sh"
. "$(dirname "$0")/lib/net.sh"

listening() { "$@" rdma resource show cm_id | grep -q LISTEN; }

ping_once() {
	spawn rping -s -a "$ADDR4" -C 1
	wait_for 60 listening && timeout $((30 * PATIENCE)) rping -c -a "$ADDR4" -C 1 -V && return 0
	stop $!
	return 1
}

loop_carries_rping() {
	rig_loop "$1"
	resources_mark
	# siw now and then overlooks a connection's first message, and rping waits for ever.
	ping_once || { [[ $1 == siw ]] && { ping_once || ping_once; }; } || fail "rping failed"
	resources_check
}

pair_carries_rping() {
	rig_pair rxe
	capture_start "$TMP/pcap"
	spawn_in_peer rping -s -a "$PEER_ADDR4" -C 1
	wait_for 60 listening in_peer
	timeout $((60 * PATIENCE)) rping -c -a "$PEER_ADDR4" -C 1 -V
	capture_stop
	assert_range "$(capture_count "$TMP/pcap" src "$PEER_ADDR4")" 3 1000 "packets from the peer"
}

run_tests "loop_carries_rping rxe" "loop_carries_rping siw" pair_carries_rping
