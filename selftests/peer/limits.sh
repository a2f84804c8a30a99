#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Up to each stated limit the target serves. Past it, it refuses and says why.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"
. "$(dirname "$0")/../lib/peer.sh"

MAX_CHANNELS=$SRPT_PARAMETERS/max_channels
INVALID='status=02 sense=5/*'

setup() {
	CMX_TARGET=srpt_rs srp_rig rxe
	peer_identify
}

# A buffer of this size for a command that fills little of it, which is quick.
inquiry() { echo "command cdb=120000002400 in=$1"; }

bytes_in_a_command() {
	peer_start ""
	peer_login
	expect "status=00 in_under=*" "$(inquiry $((32 << 20)))"
	expect "$INVALID" "$(inquiry 36) set=60:02000001"
	klog_has "more than 32 MiB"
}

descriptors_in_a_command() {
	peer_start ""
	peer_login
	expect "status=00 in_under=*" "$(inquiry 65536) pieces=4096 listed=0"
	expect "$INVALID" "$(inquiry 65536) pieces=4097 listed=0"
	klog_has "4096 descriptors"
}

waiting_at_least() { (($(channel_sum waiting) >= $1)); }

# The initiator asks for 640 MiB, and takes no response.
bytes_held_for_a_channel() {
	peer_start ""
	peer_login receives=4
	ask stall "command cdb=00 count=3 wait=0" "idle ms=100"
	memory_mark
	ask "$(inquiry $((16 << 20))) count=40 wait=0 quiet=1"
	wait_for 60 waiting_at_least 35
	memory_within $((80 << 10)) || [[ -e /sys/kernel/debug/kmemleak ]]
	stop "$PEER"
	wait_for 60 channels_are 0
	memory_check
}

channels_in_all() {
	defer put "$MAX_CHANNELS" "$(<"$MAX_CHANNELS")"
	put "$MAX_CHANNELS" 3
	peer_start ""
	expect "" "$LOGIN multi=1 count=2 quiet=1"
	# A login that is never completed counts too.
	ask "$LOGIN multi=1 wait=0"
	wait_for 60 channels_are 3
	expect "rejected reason=0x1000[16]" "$LOGIN multi=1"
	klog_has "refused: .*max_channels"

	ask "use channel=0" disconnect
	wait_for 60 channels_are 2
	peer_login multi=1
}

default_follows_memory() {
	local wanted
	wanted=$(awk '/^MemTotal:/ { n = int($2 / 8192); print n < 256 ? 256 : n }' /proc/meminfo)

	assert_eq "$(<"$MAX_CHANNELS")" "$wanted" max_channels
	assert_eq "$(<"${MAX_CHANNELS%/*}/default_max_channels")" "$wanted" default_max_channels
}

a_login_replaces_before_it_counts() {
	wait_for 60 channels_are 0
	defer put "$MAX_CHANNELS" "$(<"$MAX_CHANNELS")"
	put "$MAX_CHANNELS" 3
	acl_add "$(initiator_id 1)"
	peer_start ""
	expect "" "$LOGIN multi=1 count=3 quiet=1"
	expect "rejected reason=0x10006" "$LOGIN initiator=$(initiator_id 1)"

	# The old ones stay unanswered, and so keep their queue pairs.
	expect "accepted * flags=0x01" "$LOGIN"
	expect "" "$LOGIN multi=1 count=2 quiet=1"
	peer_ready 0
	expect "rejected reason=0x10006" "$LOGIN multi=1"
}

# srp_peer answers a disconnect only on its current channel.
closing_channels_are_bounded() {
	wait_for 60 channels_are 0
	wait_for 60 file_is "$STATISTICS/disconnects_waiting" 0
	defer put "$MAX_CHANNELS" "$(<"$MAX_CHANNELS")"
	defer put "$KNOBS/disconnect_timeout_ms" "$(<"$KNOBS/disconnect_timeout_ms")"
	put "$MAX_CHANNELS" 2
	put "$KNOBS/disconnect_timeout_ms" 600000
	peer_start ""
	expect "" "$LOGIN count=4 quiet=1"
	expect "rejected reason=0x10006" "$LOGIN"
	klog_has "refused: 4 channels are open or closing"
}

run_tests default_follows_memory bytes_in_a_command descriptors_in_a_command \
	bytes_held_for_a_channel channels_in_all a_login_replaces_before_it_counts \
	closing_channels_are_bounded
