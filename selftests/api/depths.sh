#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Both APIs settle on a read depth that the peer can serve, as seen on the wire.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/cm.sh"

setup() {
	rig_loop siw
	SIW_ADDR4=$ADDR4
	rig_pair rxe
	load_module rdma_cmx
}

# siw talks to itself over the loopback device. rxe needs a link to be seen.
rig() {
	LOWERED=$(<"$STATISTICS/read_depths_lowered")
	if [[ $1 == siw ]]; then
		PEER=() ADDR4=$SIW_ADDR4 PEER_ADDR4=$SIW_ADDR4
		sniff lo
	else
		PEER=(in_peer)
		sniff
	fi
	load_module api_user
	api commands 128
}

# With no read capacity a READ is refused at once.
reads_work_or_are_refused() {
	if (($1 > 0)); then api read 32; else api_fails "not supported" read 1; fi
}

accepting_settles_on_the_offer() {
	local offer

	rig "$1"
	api listen 1
	for offer in 4 3 0; do
		: >"$WIRE"
		cm_peer_start "$TMP/peer" "${PEER[@]}" -s "$offer" -i "$offer" connect "$ADDR4" 1
		wait_for 60 api_holds 1
		assert_wire "issues serves" "$offer $offer" type=REP
		assert_file "$API" "1 $offer $offer"
		reads_work_or_are_refused "$offer"
		api close
	done
	assert_file "$STATISTICS/read_depths_lowered" $((LOWERED + 3))

	api issue_reads 5
	cm_peer_start "$TMP/peer" "${PEER[@]}" -s 4 connect "$ADDR4" 1
	wait_for 60 has_lines "$TMP/peer" 1 REJECTED
	assert_logged "read depth 5 in the reply is above the request's 4"
}

# offer_from_listener rxe|siw PORT SERVES
offer_from_listener() {
	if [[ $1 == rxe ]]; then
		cm_peer_start "$TMP/peer$2" in_peer -s "$3" listen "$PEER_ADDR4" "$2"
	else
		spawn mpa_peer "$ADDR4" "$2" "$3" >"$TMP/mpa$2"
		wait_for 60 test -s "$TMP/mpa$2"
	fi
	: >"$WIRE"
}

connecting_settles_on_the_offer() {
	local offer

	rig "$1"
	for offer in 4 3 0; do
		offer_from_listener "$1" "1$offer" "$offer"
		api connect "$PEER_ADDR4:1$offer" 1
		assert_wire "issues serves" "128 128" type=REQ
		assert_wire serves "$offer" type=REP
		assert_file "$API" "1 $offer 0"
		[[ $1 == siw ]] || reads_work_or_are_refused "$offer"
		api close
	done
	assert_file "$STATISTICS/read_depths_lowered" $((LOWERED + 3))

	load_module rdma_cmx_example "address=$PEER_ADDR4" port=13
	wait_for 60 klog_has "established: issues 3 READs, serves 0"
}

# An unanswered queue pair shows its real depth: it sends that many READs, and
# then the same ones again.
the_queue_pair_keeps_to_its_limits() {
	local reader

	rig rxe
	cm_peer_start "$TMP/small" in_peer -s 4 listen "$PEER_ADDR4" 1
	cm_peer_start "$TMP/large" in_peer -s 128 listen "$PEER_ADDR4" 2
	cm_peer_start "$TMP/greedy" in_peer -s 128 -i 9 listen "$PEER_ADDR4" 3

	api commands 4
	api connect "$PEER_ADDR4:2" 1
	assert_wire issues 8 type=REQ port=2
	assert_file "$API" "1 8 0"

	api commands 128
	api serve_reads 8
	api_fails "Protocol error" connect "$PEER_ADDR4:3" 1
	assert_logged "read depth 9 in the reply is above the request's 8"

	api connect "$PEER_ADDR4:1" 1
	deafen in_peer
	api read 64 &
	reader=$!
	wait_for 60 wire_has 12 type=READ
	assert_eq "$(wire_distinct type=READ)" 4 "READs in flight"
	hear
	wait "$reader"
}

run_tests "accepting_settles_on_the_offer "{rxe,siw} "connecting_settles_on_the_offer "{rxe,siw} \
	the_queue_pair_keeps_to_its_limits
