#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Hundreds of connections close at the set pace, once each, and by a deadline.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/cm.sh"

: "${CONNECTIONS:=200}"

setup() {
	rig_pair rxe
	link_prepare
}

# Resends come every 1.5 s, which bounds what a lost message costs.
connect_all() {
	load_module api_user
	write_file "$KNOBS/disconnect_timeout_ms" 300000
	cm_peer_start "$TMP/peer" in_peer listen "$PEER_ADDR4" 1
	api connect "$PEER_ADDR4:1" "$CONNECTIONS" 18 15
	wait_for 120 has_lines "$TMP/peer" "$CONNECTIONS" ESTABLISHED
	sniff
	# Whatever happens, unloading must not have to wait for a slow pace.
	defer write_file "$KNOBS/disconnect_rate" 0
}

# close_all RATE
close_all() {
	write_file "$KNOBS/disconnect_rate" "$1"
	CLOSED_MS=$((${EPOCHREALTIME/./} / 1000))
	api close
}

# Prints when each connection's first request left, in milliseconds since close_all.
departures() { wire "id ms" type=DREQ | awk -v start="$CLOSED_MS" '!seen[$1]++ { print $2 - start }'; }

# assert_pace RATE: no request left before its turn. The pace may make up 20 ms.
assert_pace() {
	assert_eq "$(departures | awk -v rate="$1" '$1 + 25 < (NR - 1) * 1000 / rate' | wc -l)" 0 \
		"early requests"
}

each_closed_once() {
	wait_for 120 file_is "$STATISTICS/disconnects_waiting" 0
	wait_for 120 has_lines "$TMP/peer" "$CONNECTIONS" DISCONNECTED
	assert_eq "$(count_lines "$TMP/peer" DISCONNECTED)" "$CONNECTIONS" "disconnects at the peer"
	assert_eq "$(wire_distinct type=DREQ)" "$CONNECTIONS" "connections with a request"
	assert_file "$STATISTICS/disconnects_timed_out" 0
}

the_pace_holds() {
	connect_all
	link_impair loss "$1%"
	defer link_restore
	close_all 100
	each_closed_once
	assert_pace 100
	(($1 == 0)) || wire_has $((CONNECTIONS + 1)) type=DREQ
}

# At one a second the line would take longer than each_closed_once waits.
io_stops_at_once_and_pacing_can_be_turned_off() {
	connect_all
	close_all 1
	assert_eq "$(rdma resource show qp link "$RDMA_DEV" | grep -c 'type RC state RTS' || true)" 0 \
		"queue pairs that can still send"
	api connect "$PEER_ADDR4:1" 1
	statistic_reaches disconnects_waiting $((CONNECTIONS / 2))
	assert_pace 1
	link_impair loss 5%
	defer link_restore
	write_file "$KNOBS/disconnect_rate" 0
	each_closed_once
}

# The kernel lets 128 messages of a port wait for an answer, and a connect needs one.
a_dead_peer_costs_a_deadline_and_starves_nobody() {
	connect_all
	api listen 2
	write_file "$KNOBS/disconnect_timeout_ms" 3000
	deafen in_peer
	close_all 0
	api connect "$ADDR4:2" 1
	wait_for 60 file_is "$STATISTICS/disconnects_waiting" 0
	assert_file "$STATISTICS/disconnects_timed_out" "$CONNECTIONS"
	assert_range "$(departures | awk '$1 < 2900' | wc -l)" 1 64 "requests before the deadline"
}

# Another program's connects keep the window full for hours, with the DREQs behind them.
a_close_behind_a_full_window_is_sent_at_its_deadline() {
	CONNECTIONS=3 connect_all
	write_file "$KNOBS/disconnect_timeout_ms" 500
	write_file "$KNOBS/cm_response_timeout" 31
	deafen_to 0x10 in_peer
	cm_peer_start "$TMP/crowd" -q 5 -n 128 connect "$PEER_ADDR4" 2
	close_all 0
	wait_for 60 has_lines "$TMP/peer" 3 DISCONNECTED
	wait_for 60 file_is "$STATISTICS/disconnects_waiting" 0
	assert_sent 3 type=DREQ
}

# A peer that goes before it has seen the confirmation sends a reject, not a request.
a_late_reject_leaves_nothing_to_wait_for() {
	local received=/sys/class/infiniband/$RDMA_DEV/ports/1/cm_rx_msgs/rej before

	load_module api_user
	cm_peer_start "$TMP/peer" in_peer listen "$PEER_ADDR4" 1
	deafen_to_rtu in_peer
	api connect "$PEER_ADDR4:1" 1
	before=$(<"$received")
	stop $!
	wait_for 60 not file_is "$received" "$before" 2>/dev/null
	api close
	wait_for 60 file_is "$STATISTICS/disconnects_waiting" 0
	assert_file "$STATISTICS/disconnects_timed_out" 0
}

run_tests "the_pace_holds "{0,5} io_stops_at_once_and_pacing_can_be_turned_off \
	a_dead_peer_costs_a_deadline_and_starves_nobody \
	a_close_behind_a_full_window_is_sent_at_its_deadline a_late_reject_leaves_nothing_to_wait_for
