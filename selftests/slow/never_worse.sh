#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Scenarios of rust/logic/tests/never_worse.rs, on the kernel's own timers. Every
# disconnect that the peer hears of without pacing, it hears of with it.
#
# Run it with --icount, which skips the waits. It reloads ib_core.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/cm.sh"

# unload_tree MODULE: after all that holds it.
unload_tree() {
	local holder
	for holder in "/sys/module/$1/holders"/*; do
		[[ ! -e $holder ]] || unload_tree "${holder##*/}"
	done
	! module_loaded "$1" || wait_for 30 rmmod "$1"
}

# connect_all PACING COUNT [RECV_QUEUE_SIZE]
connect_all() {
	unload_tree ib_core
	modprobe ib_core recv_queue_size="${3:-512}"
	rig_pair rxe
	neighbours_fix
	link_prepare
	DEAD_PEER=${PEER_ADDR4%.*}.9
	ip neighbour replace "$DEAD_PEER" lladdr 02:00:00:00:00:09 dev "$NETDEV" nud permanent
	load_module rdma_cmx
	write_file "$KNOBS/pacing" "$1"
	COUNT=$2
	cm_peer_start "$TMP/server" in_peer listen "$PEER_ADDR4" 1
	cm_peer_start "$TMP/client" -n "$COUNT" connect "$PEER_ADDR4" 1
	CLIENT=$!
	wait_for 120 has_lines "$TMP/server" "$COUNT" ESTABLISHED
}

# A program that has given up sends nothing more.
all_are_heard() {
	wait_for 300 has_lines "$TMP/client" "$COUNT" DISCONNECTED
	wait_for 30 has_lines "$TMP/server" "$COUNT" DISCONNECTED
}

# outage SECONDS: begins as the client closes.
outage() {
	deafen in_peer
	kill -USR1 "$CLIENT"
	sleep "$1"
	hear
}

# closes_in_an_outage COUNT SECONDS PACING
closes_in_an_outage() {
	connect_all "$3" "$1"
	outage "$2"
	all_are_heard
}

reconnect() {
	while :; do
		timeout 1 cm_peer -q 5 connect "$DEAD_PEER" 1 || true
	done
}

closes_beside_reconnects_to_a_dead_host() {
	connect_all "$1" 300
	spawn reconnect >/dev/null
	outage 60
	all_are_heard
}

# The peer takes 100 packets a second. The window of 2048 has room for all, so none hurries.
closes_to_a_slow_peer_in_a_large_window() {
	connect_all "$1" 600 8192
	tc qdisc add dev "$NETDEV" parent 1: tbf rate 260kbit burst 2k limit 200k
	sniff
	kill -USR1 "$CLIENT"
	cm_peer_start "$TMP/other" -q 5 connect "$DEAD_PEER" 1
	all_are_heard
	[[ $1 == off ]] || assert_range "$(wire_count type=DREQ)" 600 620 DREQs
}

run_tests "closes_in_an_outage "{"20 45","1000 68"}" "{off,auto} "closes_in_an_outage 1000 73 auto" \
	"closes_beside_reconnects_to_a_dead_host "{off,auto} \
	"closes_to_a_slow_peer_in_a_large_window "{off,auto}
