#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# `give_up_after` fails the connects of unmodified programs by their peer's silence.
#
# With timeout code 28 the kernel waits 17 minutes for each answer. Any resend or
# failure that a case sees under it is the setting's, however slow the machine is.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/cm.sh"

AFTER_MS=$((2000 * PATIENCE))

setup() {
	rig_pair rxe
	neighbours_fix
	load_module rdma_cmx
}

give_up_under_long_timers() {
	write_file "$KNOBS/cm_timers" "28 15"
	write_file "$KNOBS/give_up_after" "$AFTER_MS"
	sniff
}

listen() {
	cm_peer_start "$TMP/server" in_peer listen "$PEER_ADDR4" 1
	SERVER=$!
}

connect() {
	cm_peer_start "$TMP/client" "$@" connect "$PEER_ADDR4" 1
	CLIENT=$!
}

# a_silence_lasts_its_time TIMEOUT_CODE ACK_TIMEOUT: the latter sets the packet lifetime.
a_silence_lasts_its_time() {
	local first

	give_up_under_long_timers
	write_file "$KNOBS/cm_response_timeout" "$1"
	write_file "$KNOBS/give_up_after" "$AFTER_MS"
	deafen in_peer
	connect -a "$2"
	wait_for 60 has_lines "$TMP/client" 1 UNREACHABLE
	read -r first < <(wire ms type=REQ)
	assert_range $((${EPOCHREALTIME/./} / 1000 - first)) $((AFTER_MS * 8 / 10)) 1000000 \
		"milliseconds until it gave up"
	assert_range "$(wire_count type=REQ)" 2 18 requests
	assert_wire "timeout retries" "$1 15" type=REQ
}

# The peer ignores a repeated REQ by then, and has to repeat its REP in time.
a_lost_reply_is_repeated_in_time() {
	give_up_under_long_timers
	write_file "$KNOBS/give_up_after" $((4 * AFTER_MS))
	listen
	deafen_to 0x13
	connect
	wait_for 60 wire_has 1 type=REP
	hear
	wait_for 60 has_lines "$TMP/client" 1 ESTABLISHED
}

# The peer's CM answers each probe with an MRA while its program is stopped.
a_busy_peer_is_spared_until_it_falls_silent() {
	give_up_under_long_timers
	listen
	kill -STOP "$SERVER"
	defer kill -CONT "$SERVER"
	connect
	wait_for 60 wire_has 4 type=MRA
	assert_eq "$(count_lines "$TMP/client" UNREACHABLE)" 0 "connects that failed"
	deafen in_peer
	wait_for 60 has_lines "$TMP/client" 1 UNREACHABLE
}

a_disconnect_keeps_the_timers() {
	give_up_under_long_timers
	listen
	connect
	wait_for 60 has_lines "$TMP/server" 1 ESTABLISHED
	deafen in_peer
	kill -USR1 "$CLIENT"
	wait_for 60 wire_has 1 type=DREQ
	cm_peer_start "$TMP/other" connect "$PEER_ADDR4" 2
	wait_for 60 has_lines "$TMP/other" 1 UNREACHABLE
	assert_sent 1 type=DREQ
	assert_eq "$(count_lines "$TMP/client" DISCONNECTED)" 0 "disconnects that gave up"
}

timers_by_hand_replace_it() {
	give_up_under_long_timers
	rule_add patient port=2 max_cm_retries=14 enable=1
	deafen in_peer
	cm_peer_start "$TMP/other" connect "$PEER_ADDR4" 2
	connect
	wait_for 60 has_lines "$TMP/client" 1 UNREACHABLE
	assert_sent 1 type=REQ port=2

	rule_edit patient give_up_after=500 cm_response_timeout=20
	assert_file "$RULES/patient/give_up_after" inherit
	write_file "$KNOBS/max_cm_retries" 15
	assert_file "$KNOBS/give_up_after" inherit
}

run_tests "a_silence_lasts_its_time "{"28 19","8 1"} a_lost_reply_is_repeated_in_time \
	a_busy_peer_is_spared_until_it_falls_silent a_disconnect_keeps_the_timers \
	timers_by_hand_replace_it
