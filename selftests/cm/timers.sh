#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The host-wide timers reach unmodified programs, as seen on the wire.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/cm.sh"

TIMERS="timeout accept_timeout retries"

setup() {
	need_command rping udaddy tc
	rig_pair rxe
}

# request_carries PORT "VALUE...": starts a connect, and looks at its request.
request_carries() {
	spawn rping -c -a "$PEER_ADDR4" -p "$1" 2>/dev/null
	assert_wire "$TIMERS" "$2" type=REQ "port=$1"
	stop $!
}

untouched_and_unloaded_are_stock() {
	sniff
	load_module rdma_cmx
	request_carries 1 "20 20 15"
	assert_file "$STATISTICS/requests_tuned" 0
	write_file "$KNOBS/cm_timers" "22 3"
	request_carries 2 "22 22 3"
	assert_file "$STATISTICS/requests_tuned" 1
	unload_module rdma_cmx
	request_carries 3 "20 20 15"
}

rping_gives_up_on_a_silent_peer() {
	load_module rdma_cmx
	deafen in_peer
	sniff
	write_file "$KNOBS/cm_timers" "8 3"
	not timeout $((60 * PATIENCE)) rping -c -a "$PEER_ADDR4" -p 1 2>"$TMP/out"
	assert_match "$(<"$TMP/out")" UNREACHABLE
	write_file "$KNOBS/cm_timers" "18 1"
	not timeout $((60 * PATIENCE)) rping -c -a "$PEER_ADDR4" -p 2 2>/dev/null

	assert_sent 2 type=REQ port=2
	assert_interval 1536 type=REQ port=2
	assert_sent 4 type=REQ port=1
	assert_interval 513 type=REQ port=1
	assert_wire "$TIMERS" "8 18 3" type=REQ port=1
}

ib_srp_gives_up_on_a_silent_peer() {
	load_module rdma_cmx cm_response_timeout=8 max_cm_retries=2
	load_module ib_srp
	deafen in_peer
	sniff
	not write_file "/sys/class/infiniband_srp/srp-$RDMA_DEV-1/add_target" \
		"id_ext=1,ioc_guid=1,dest=$PEER_ADDR4:5555" 2>/dev/null
	assert_sent 3 type=REQ port=5555
}

datagram_requests_follow_with_a_floor() {
	load_module rdma_cmx cm_response_timeout=0 max_cm_retries=1
	deafen in_peer
	sniff
	not timeout $((60 * PATIENCE)) udaddy -s "$PEER_ADDR4" >/dev/null 2>&1
	assert_sent 2 type=SIDR_REQ
	assert_interval 1024 type=SIDR_REQ
}

lost_requests_are_sent_again() {
	load_module rdma_cmx cm_response_timeout=18
	cm_peer_start "$TMP/server" in_peer listen "$PEER_ADDR4" 1
	deafen in_peer
	sniff
	cm_peer_start "$TMP/client" connect "$PEER_ADDR4" 1
	wait_for 60 wire_has 3 type=REQ
	hear
	wait_for 60 has_lines "$TMP/client" 1 ESTABLISHED
	assert_interval 1536 type=REQ
}

# The host-wide values stay stock, so only the request can have told the server.
the_accepting_side_follows_the_request() {
	load_module rdma_cmx
	cm_peer_start "$TMP/server" in_peer listen "$PEER_ADDR4" 1
	rule_add request port=1 cm_response_timeout=8 max_cm_retries=2 enable=1
	deafen
	sniff
	cm_peer_start "$TMP/client" connect "$PEER_ADDR4" 1
	wait_for 60 has_lines "$TMP/server" 1 UNREACHABLE
	assert_sent 3 type=REP
	assert_interval 1024 type=REP
}

connects() {
	cm_peer_start "$TMP/client" connect "$PEER_ADDR4" 1
	wait_for 60 grep -qvx ready "$TMP/client" && has_lines "$TMP/client" 1 ESTABLISHED
}

# There is one try of 513 ms, which a loaded machine can miss.
a_live_peer_connects_at_the_lowest_settings() {
	load_module rdma_cmx cm_response_timeout=0 max_cm_retries=0
	cm_peer_start "$TMP/server" in_peer listen "$PEER_ADDR4" 1
	sniff
	wait_for 60 connects
	wait_for 60 has_lines "$TMP/server" 1 ESTABLISHED
	assert_wire "$TIMERS" "0 18 0" type=REQ
}

run_tests untouched_and_unloaded_are_stock rping_gives_up_on_a_silent_peer \
	ib_srp_gives_up_on_a_silent_peer datagram_requests_follow_with_a_floor \
	lost_requests_are_sent_again the_accepting_side_follows_the_request \
	a_live_peer_connects_at_the_lowest_settings
