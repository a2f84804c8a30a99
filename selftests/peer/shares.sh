#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# An initiator or a backstore that takes all it can leaves threads and memory for the others.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"
. "$(dirname "$0")/../lib/peer.sh"

setup() {
	CMX_TARGET=srpt_rs srp_rig rxe 8
	reservations_directory
	acl_add "$(initiator_id 1)"
	peer_identify
}

# stuck_lun iblock|fileio: LUNs 1 and 2.
stuck_lun() {
	wait_for 60 channels_are 0
	gated_disk stuck 8
	backstore_on "$1" stuck
	lun_add 1
	lun_add 2
	peer_start ""
}

log_in() {
	peer_login immediate=68 "$@"
	peer_ready 1
	peer_ready 2
}

# A registration, the keys, the ALUA states, and the ALUA state that the group has already.
commands_without_a_disk_get_through() {
	expect "status=00; status=00*; status=00*; status=00" "$(pr_out 6 0 0 1) lun=1" \
		"command cdb=5e000000000000200000 in=8192 lun=1" \
		"command cdb=a30a00000000000001000000 in=256 lun=1" \
		"command cdb=a40a00000000000000080000 out=8 fill=0 lun=1"
}

threads_are_shared_by_initiator() {
	stuck_lun fileio
	log_in
	log_in multi=1
	log_in "initiator=$(initiator_id 1)"
	gate_close stuck
	ask "use channel=0" "$(read10 0 8) lun=1 count=100 aside=1 quiet=1"
	wait_for 60 sleepers_are "$SUBMITTERS"
	ask "use channel=1" "$(read10 0 8) lun=2 count=20 aside=1 quiet=1"
	commands_without_a_disk_get_through
	ask "use channel=2" "$(read10 0 8) lun=1 count=20 aside=1 quiet=1"
	commands_without_a_disk_get_through
	wait_for 60 sleepers_are $((SUBMITTERS + ASSURED))
	# A heartbeat has threads of its own.
	ask "command cdb=8900.0000000000000008.00000001.0000 out=1024 fill=0 lun=1 aside=1"
	wait_for 60 sleepers_are $((SUBMITTERS + ASSURED + 1))
}

is_settled() { (($(channel_sum in_flight) == $1 && $(channel_sum waiting) > 0)); }

# flood LUN LUN: with reads for more than the target's quarter of memory, in the largest buffers.
flood() {
	local channel

	for ((channel = 0; channel < CHANNELS_NEEDED; channel++)); do
		ask "use channel=$channel" \
			"command cdb=28000000000000000100 in=$LARGEST aside=1 lun="{"$1","$2"}
	done
	wait_for 60 is_settled $((2 * CHANNELS_NEEDED))
}

open_small_channels() {
	LARGEST=$((32 << 20))
	CHANNELS_NEEDED=$(awk '/^MemTotal:/ { print int($2 / 4 / 65536) + 1 }' /proc/meminfo)
	defer put "$TPG/attrib/srp_sq_size" 4096
	put "$TPG/attrib/srp_sq_size" 16
	log_in
	expect "" "$LOGIN multi=1 count=$((CHANNELS_NEEDED - 1)) quiet=1"
}

a_stuck_backstore_leaves_memory() {
	stuck_lun iblock
	open_small_channels
	gate_close stuck
	flood 1 2
	commands_without_a_disk_get_through
	log_in "initiator=$(initiator_id 1)"
	expect "status=00 in_under=*" "command cdb=120000002400 in=$LARGEST"
	log_in multi=1
	expect "status=00 in_under=*" "command cdb=120000002400 in=$LARGEST"
	assert_eq "$(channel_sum busy)" 0 "commands turned away"
}

# Two stuck backstores take all that their initiator may have, and another host some of the rest.
a_host_with_its_share_stuck_still_reads_a_healthy_lun() {
	local channel

	gated_disk second 8
	backstore_on iblock second
	lun_add 3
	stuck_lun iblock
	open_small_channels
	peer_ready 3
	log_in "initiator=$(initiator_id 1)"
	gate_close stuck
	gate_close second
	flood 1 3
	ask "use channel=$CHANNELS_NEEDED" "command cdb=28000000000000000100 in=$LARGEST aside=1 lun=1"
	for ((channel = 0; channel < CHANNELS_NEEDED; channel++)); do
		expect "status=00 *" "use channel=$channel" "$(read10 0 8)"
	done
}

run_tests threads_are_shared_by_initiator a_stuck_backstore_leaves_memory \
	a_host_with_its_share_stuck_still_reads_a_healthy_lun
