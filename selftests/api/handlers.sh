#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A server and a client that are only handlers keep their limits and end in any
# order, and no dead peer holds up a module or a device.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/cm.sh"

ECONNRESET=104 ESHUTDOWN=108

# ended_with COUNT ERRNO
ended_with() { (($(klog_count "connection ended with errno $2$") == $1)); }

a_stream_keeps_its_order() {
	rig_loop "$1"
	load_module api_user
	api serve_at_most 7 8
	api stream "$ADDR4:7" 1000 256
	wait_for 30 ended_with 1 "$ECONNRESET"
	api_fails "too long" stream "$ADDR4:7" 1 257
	api_fails "refused" stream "$ADDR4:8" 1 1
}

a_full_server_rejects_and_its_drop_disconnects() {
	rig_pair rxe
	load_module api_user
	api serve_at_most 7 2
	cm_peer_start "$TMP/peer" in_peer -n 3 connect "$ADDR4" 7
	wait_for 60 has_lines "$TMP/peer" 2 ESTABLISHED
	wait_for 60 has_lines "$TMP/peer" 1 REJECTED
	api unlisten
	ended_with 2 "$ESHUTDOWN"
	wait_for 60 has_lines "$TMP/peer" 2 DISCONNECTED
}

# unloads MODULE: rmmod has no time limit, and cannot be interrupted.
unloads() {
	unload_module "$1" &
	wait_for 60 test ! -e "/sys/module/$1"
	wait $!
}

# Their disconnects go unanswered for longer than any wait here.
dead_clients_hold_up_nothing() {
	rig_pair rxe
	load_module rdma_cmx
	write_file "$KNOBS/disconnect_timeout_ms" 3600000
	write_file "$KNOBS/cm_response_timeout" 22
	load_module api_user
	api serve_at_most 7 64
	cm_peer_start "$TMP/peer" in_peer -n 16 connect "$ADDR4" 7
	wait_for 60 has_lines "$TMP/peer" 16 ESTABLISHED
	deafen in_peer
	wait_for 60 file_is "$STATISTICS/disconnects_waiting" 16
	api stream "$ADDR4:7" 1 1
	unloads api_user
	rig_loop siw
	statistic_reaches disconnects_waiting 16
	unloads rdma_cmx
}

run_tests "a_stream_keeps_its_order "{rxe,siw} a_full_server_rejects_and_its_drop_disconnects \
	dead_clients_hold_up_nothing
