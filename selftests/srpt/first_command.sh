#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# siw overlooks a message that arrives just after its reply to the login, until more
# data follows. The target has siw read it, without a word to the initiator.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"
. "$(dirname "$0")/../lib/peer.sh"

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

# A filter for TCP segments that begin with a READ request.
DATA='(tcp[12] >> 4) * 4'
READ_REQUEST="tcp[$DATA:2] = 46 and tcp[$DATA + 3] & 15 = 1"

reads_seen() { capture_count "$TMP/wire" "$READ_REQUEST"; }
has_seen_a_read() { (($(reads_seen) > 0)); }

# siw ends the connection if an empty READ arrives while it is sending.
a_silent_initiator_gets_no_read() {
	NETDEV=lo capture_start "$TMP/wire" "tcp port $SRP_PORT"
	peer_start ""
	expect "accepted *" "$LOGIN"
	sleep 5
	peer_ready 0
	assert_eq "$(reads_seen)" 0 "READs before the first write"
	expect status=00 "$(write10 0 8)"
	wait_for 30 has_seen_a_read
}

# every_first_command_is_answered ADDR4|ADDR6
every_first_command_is_answered() {
	peer_start "${!1}"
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

run_tests a_silent_initiator_gets_no_read "every_first_command_is_answered ADDR"{4,6} \
	hanging_up_during_a_send_is_no_failure
