#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The operator can see who is logged in, and what each channel is doing.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"

setup() {
	srp_rig rxe 4
	FIRST=$ACL
	acl_add "$(initiator_id 1)"
	SECOND=$ACL
}

is_idle() { [[ $(<"$1/info") == 'No active'* ]]; }

logins_come_and_go() {
	local first

	is_idle "$FIRST"
	srp_connect
	first=$SRP_HOST
	srp_connect initiator=1
	assert_match "$(<"$FIRST/info")" "InitiatorName: *$(initiator_id 0)"
	assert_match "$(<"$SECOND/info")" "InitiatorName: *$(initiator_id 1)"
	channels_are 2

	srp_logout "$first"
	wait_for 30 channels_are 1
	wait_for 30 is_idle "$FIRST"
	not is_idle "$SECOND"
	assert_eq "$(channel_values initiator)" "$(initiator_id 1)" initiator
}

channel_is_described() {
	wait_for 30 channels_are 0
	address_add "$PEER_ADDR4"
	srp_login "src=$PEER_ADDR4"
	assert_eq "$(channel_values acl)" "${FIRST##*/}" acl
	assert_match "$(channel_values target)" "0x$(port_gid)" target
	assert_eq "$(channel_values device)" "$RDMA_DEV" device
	assert_eq "$(channel_values port)" 1 port
	assert_eq "$(channel_values peer)" "$PEER_ADDR4" peer
	assert_eq "$(channel_values state)" live state
	# ib_srp offers to serve four.
	assert_eq "$(channel_values read_depth)" 4 read_depth
}

io_is_counted() {
	local commands read

	wait_for 30 channels_are 0
	srp_login
	commands=$(channel_values commands) read=$(channel_values read_bytes)
	copy_verify "$DISK" 16384
	assert_eq "$(channel_values commands)" $((commands + 2)) commands
	assert_eq "$(channel_values read_bytes)" $((read + 16384)) read_bytes
	assert_eq "$(channel_values write_bytes)" 16384 write_bytes
	assert_eq "$(channel_values aborted)" 0 aborted
}

commands_in_flight_are_counted() {
	wait_for 30 channels_are 0
	backstore_slow slow 4 2000
	lun_add 1
	srp_connect
	srp_disk 1
	spawn sg_dd "if=$SG" of=/dev/null bs=512 count=1 2>/dev/null
	wait_for 30 file_is "$CHANNELS"/*/in_flight 1
	wait $!
	wait_for 30 file_is "$CHANNELS"/*/in_flight 0
}

run_tests logins_come_and_go channel_is_described io_is_counted commands_in_flight_are_counted
