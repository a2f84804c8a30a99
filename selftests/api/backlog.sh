#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A listener's backlog admits a burst of requests, and counts what it cannot hold.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/cm.sh"

: "${BURST:=1100}"

declare -A ADDRESS

setup() {
	local type

	for type in siw rxe; do
		rig_loop $type
		ADDRESS[$type]=$ADDR4
	done
}

rig() {
	ADDR4=${ADDRESS[$1]}
	load_module api_user
}

all_are_admitted() {
	wait_for 200 api_holds "$1"
	wait_for 200 has_lines "$TMP/peer" "$1" ESTABLISHED
	assert_file "$STATISTICS/backlog_depth" 0
}

# a_large_backlog_admits_everyone TYPE HELD: nobody is answered before HELD requests
# wait. siw gives up after 10 s, so there the listener cannot wait for them all, and a
# slow kernel cannot accept many.
a_large_backlog_admits_everyone() {
	local BURST=$BURST

	[[ $1 != siw ]] || ((PATIENCE == 1)) || BURST=20
	rig "$1"
	# A RoCE port sends 128 requests at a time, and the next ones when those time out. A shorter
	# timeout would let resends get ahead of them, and each would then wait for a minute.
	set_knob listen_backlog 2048
	api listen 1
	api stall "$BURST"
	spawn cm_peer -n "$BURST" connect "$ADDR4" 1 >"$TMP/peer"
	wait_for 200 statistic_reaches backlog_depth "$2"
	api resume
	all_are_admitted "$BURST"
	assert_file "$STATISTICS/backlog_overflows" 0
}

iwarp_rejects_an_overflow() {
	rig siw
	api listen 1 16
	api stall 16
	cm_peer_start "$TMP/peer" -n 40 connect "$ADDR4" 1
	wait_for 60 statistic_reaches backlog_overflows 24
	assert_file "$STATISTICS/backlog_depth" 16
	api resume
	all_are_admitted 16
	wait_for 60 has_lines "$TMP/peer" 24 REJECTED
	assert_file "$STATISTICS/backlog_overflows" 24
}

roce_lets_an_overflow_try_again() {
	rig rxe
	set_knob listen_backlog 16
	set_knob cm_response_timeout 18
	api listen 1
	api stall 16
	cm_peer_start "$TMP/peer" -n 40 connect "$ADDR4" 1
	wait_for 60 statistic_reaches backlog_overflows 24
	assert_file "$STATISTICS/backlog_depth" 16
	api resume
	all_are_admitted 40
}

one_slow_accept_stalls_nobody_else() {
	rig "$1"
	api listen 1
	api stall 1
	cm_peer_start "$TMP/peer" -n 5 connect "$ADDR4" 1
	wait_for 60 api_holds 4
	assert_file "$STATISTICS/backlog_depth" 1
	api resume
	all_are_admitted 5
}

run_tests "a_large_backlog_admits_everyone "{"siw $((PATIENCE == 1 ? 100 : 10))","rxe $BURST"} iwarp_rejects_an_overflow \
	roce_lets_an_overflow_try_again "one_slow_accept_stalls_nobody_else "{siw,rxe}
