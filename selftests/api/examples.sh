#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The examples of both APIs work, and a caller's own timers last for its call.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/cm.sh"

setup() {
	rig_loop siw
	SIW_ADDR4=$ADDR4 SIW_ADDR6=$ADDR6
	rig_pair rxe
}

use() { [[ $1 == rxe ]] || ADDR4=$SIW_ADDR4 ADDR6=$SIW_ADDR6; }

the_rust_example_echoes() {
	use "$1"
	load_module api_user
	api serve 7
	api ask "$ADDR4:7" over-ipv4
	api ask "[$ADDR6]:7" over-ipv6
	assert_logged 'the answer is "over-ipv4"' 'the answer is "over-ipv6"'
}

a_loop_of_one_s_own_echoes() {
	use "$1"
	load_module api_user
	api loop_serve 7
	api loop_ask "$ADDR4:7" by-hand
	assert_logged 'the answer is "by-hand"'
	[[ $1 == rxe ]] || assert_logged "only InfiniBand and RoCE have them, not iWARP"
	[[ $1 == rxe ]] || assert_file "$STATISTICS/requests_tuned" 0
}

the_c_example_accepts() {
	use "$1"
	load_module rdma_cmx_example listen=1 port=1
	cm_peer_start "$TMP/peer" -s 3 -i 2 connect "$ADDR4" 1
	wait_for 60 klog_has "established: issues 3 READs, serves 2"
	klog_has "for 128 commands"
	unload_module rdma_cmx_example

	load_module rdma_cmx_example listen=1 port=2 initiator_depth=4
	cm_peer_start "$TMP/peer" -s 3 connect "$ADDR4" 2
	wait_for 60 has_lines "$TMP/peer" 1 REJECTED
	assert_logged "read depth 4 in the reply is above the request's 3"
}

# c_connect LOG_REGEX [PARAMETER...]
c_connect() {
	klog_mark
	insert_module rdma_cmx_example "address=$PEER_ADDR4" "${@:2}"
	wait_for 60 klog_has "$1"
	unload_module rdma_cmx_example
}

the_c_example_halves_its_queue_pair() {
	load_module rdma_cmx
	defer unload_module rdma_cmx_example
	cm_peer_start "$TMP/peer" in_peer -s 128 listen "$PEER_ADDR4" 1
	load_module small_adapter max_send_wr=40
	c_connect "established: issues 32 READs" port=1
	assert_logged "send queue of 32, planned 257, for 15 commands"
	assert_file "$STATISTICS/queue_pairs_shrunk" 1
	write_file /sys/module/small_adapter/parameters/max_send_wr 15
	c_connect "failed with -12" port=1
}

a_caller_s_timers_win_for_that_call_alone() {
	deafen in_peer
	load_module api_user
	defer unload_module rdma_cmx_example
	sniff
	api_fails "timed out" connect "$PEER_ADDR4:1" 1 8 1
	assert_sent 2 type=REQ port=1
	wait_for 60 not probe_armed 2>/dev/null

	rule_add all cm_response_timeout=9 max_cm_retries=0 enable=1
	c_connect unreachable port=2 own_timers=1 cm_response_timeout=8 max_cm_retries=2
	assert_sent 3 type=REQ port=2
	assert_file "$RULES/all/hits" 0
	api_fails "timed out" connect "$PEER_ADDR4:3" 1
	assert_wire "timeout retries" "9 0" type=REQ port=3
	c_connect "failed with -34" port=4 own_timers=1 cm_response_timeout=264
}

run_tests "the_rust_example_echoes "{rxe,siw} "a_loop_of_one_s_own_echoes "{rxe,siw} \
	"the_c_example_accepts "{rxe,siw} the_c_example_halves_its_queue_pair \
	a_caller_s_timers_win_for_that_call_alone
