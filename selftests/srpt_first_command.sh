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

has_sent_more_than() { (($(<"/sys/class/net/lo/statistics/tx_packets") > $1)); }

no_logout_was_a_failure() {
	wait_for 60 channels_are 0
	assert_eq "$(klog_count 'connection failed')" 0 "logouts that were taken for failures"
}

a_silent_initiator_is_roused_and_stays() {
	peer_start ""
	expect "accepted *" "$LOGIN"
	# A request and its answer; a delayed acknowledgement of the login is one packet.
	wait_for 30 has_sent_more_than $(($(</sys/class/net/lo/statistics/tx_packets) + 1))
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
