#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# siw overlooks a message that arrives just after its reply to the login, until more
# data follows. The target makes a silent initiator send some.
. "$(dirname "$0")/lib/core.sh"
. "$(dirname "$0")/lib/net.sh"
. "$(dirname "$0")/lib/srp.sh"
. "$(dirname "$0")/lib/peer.sh"

setup() {
	rig_loop siw
	target_load srpt_rs
	backstore_block disk 8
	target_export
	peer_identify
}

no_logout_was_a_failure() {
	wait_for 60 channels_are 0
	assert_eq "$(klog_count 'connection failed')" 0 "logouts that were taken for failures"
}

# Filters for the start of a TCP segment's data: a READ request, and the key of its sink.
DATA='(tcp[12] >> 4) * 4'
READ_REQUEST="tcp[$DATA:2] = 46 and tcp[$DATA + 3] & 15 = 1"
SINK_KEY="tcp[$DATA + 20:4]"

has_captured() { (($(capture_count "$TMP/wire" "$1") > 0)); }

a_silent_initiator_is_roused_and_stays() {
	NETDEV=lo capture_start "$TMP/wire" "tcp port $SRP_PORT"
	peer_start ""
	expect "accepted *" "$LOGIN"
	wait_for 30 has_captured "$READ_REQUEST"
	has_captured "$READ_REQUEST and $SINK_KEY = 0" || fail "the target gave a key away"
	peer_ready 0
	expect status=00 "$(write10 0 8)"
}

every_first_command_is_answered() {
	peer_start ""
	for _ in {1..20}; do
		expect "accepted *; status=0*" "$LOGIN" "command cdb=00" disconnect
	done
	no_logout_was_a_failure
}

# siw then fails the send, and may tell the queue pair before the CM.
hanging_up_during_a_send_is_no_failure() {
	peer_start ""
	for _ in {1..10}; do
		peer_login
		ask "$(read10 0 2048) count=16 wait=0" disconnect
	done
	no_logout_was_a_failure
}

run_tests a_silent_initiator_is_roused_and_stays every_first_command_is_answered \
	hanging_up_during_a_send_is_no_failure
