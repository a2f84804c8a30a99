#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# On an iWARP adapter, the channels that a host has never used go when it dies, and stay
# while it lives. modules/strict_adapter.c makes siw act as one.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"
. "$(dirname "$0")/../lib/peer.sh"

STRICT=/sys/module/strict_adapter/parameters
SHORT=$((4 * PATIENCE))

setup() {
	not module_loaded rdma_cmx
	rig_names siw
	load_module strict_adapter "device=$RDMA_DEV"
	rig_loop siw
	ONE=${ADDR4%.*}.7 OTHER=${ADDR4%.*}.8
	ip address add "$ONE/24" dev "$NETDEV"
	ip address add "$OTHER/24" dev "$NETDEV"
	# libibverbs needs the driver's real name.
	put "$STRICT/disguised" 1
	target_load srpt_rs
	put "$STRICT/disguised" 0
	backstore_block disk 4
	peer_identify
}

# start LISTENS_FIRST DEAD_PEER_TIMEOUT
start() {
	put "$STRICT/listens_first" "$1"
	put "$STRICT/loses_acks" 0
	put "$DEAD_PEER_TIMEOUT" "$2"
	target_export
	peer_start ""
}

open_unused() { expect "accepted *" "$LOGIN source=$ONE multi=1"; }
die() { put "$STRICT/loses_acks" 1; }
probes() { cat "$STRICT/empty_writes"; }
probes_reach() { (($(probes) >= $1)); }

a_host_that_has_moved_gets_in() {
	start 1 90
	peer_login "source=$ONE"
	open_unused
	die
	peer_login "source=$OTHER"
	assert_eq "$(channel_values peer)" "$OTHER" "the host that is logged in"
}

held_back_probes_blame_no_live_host() {
	start 1 "$SHORT"
	open_unused
	open_unused
	sleep "$SHORT"
	channels_are 2
	peer_ready 0
	die
	wait_for 30 channels_are 0
}

in_peer_to_peer_mode_an_unused_channel_is_watched() {
	local before

	start 0 "$SHORT"
	before=$(probes)
	open_unused
	wait_for 30 probes_reach $((before + 2))
	channels_are 1
	die
	wait_for 30 channels_are 0
	klog_has 'closed because the initiator has stopped answering'
}

run_tests a_host_that_has_moved_gets_in held_back_probes_blame_no_live_host \
	in_peer_to_peer_mode_an_unused_channel_is_watched
