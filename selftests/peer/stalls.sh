#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A backstore that sleeps or never answers holds up only its own commands.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"
. "$(dirname "$0")/../lib/peer.sh"

ABORT_TASK=1 LUN_RESET=8 HEAD_OF_QUEUE=1 ORDERED=2
STUCK="lun=1 aside=1 quiet=1"

setup() {
	CMX_TARGET=srpt_rs srp_rig rxe 8
	peer_identify
}

# stall iblock|fileio: logs in with LUN 1 on such a backstore, and closes its gate.
stall() {
	wait_for 60 channels_are 0
	gated_disk stalls 8
	backstore_on "$1" stalls
	lun_add 1
	peer_start ""
	peer_login immediate=68
	peer_ready 1
	gate_close stalls
}

lun_0_works() {
	local seed=$((RANDOM + 1))
	expect "status=00; status=00 data=right" "$(write10 0 "$1") seed=$seed" \
		"$(read10 0 "$1") seed=$seed"
}

# others_go_on iblock|fileio read10|write10|unmap|write_same
others_go_on() {
	stall "$1"
	ask "$($2 0 8) $STUCK"
	wait_for 30 channel_sum_is in_flight 1
	lun_0_works 8
	expect "task code=0" "task function=$LUN_RESET lun=0"

	# As an initiator recovers: a reset that gets no reply, and then a new login.
	ask "task function=$LUN_RESET $STUCK"
	wait_for 30 channel_sum_is in_flight 2
	peer_login
	peer_ready 1
	lun_0_works 8
	expect closed "use channel=0" closed
	assert_eq "$(channel_values in_flight | sort | xargs)" "0 2" "requests on both channels"

	gate_open stalls
	wait_for 60 channels_are 1
}

# fill_submitters: with writes of ones to the first 100 pages, whose tags are from 1000 on.
fill_submitters() {
	stall fileio
	write_pages 100 lun=1 quiet=1
	wait_for 60 channel_sum_is in_flight 100
	wait_for 60 sleepers_are "$SUBMITTERS"
}

sleepers_are_parallel_and_bounded() {
	fill_submitters
	lun_0_works 8
	expect "status=00; status=00 *" "command cdb=00 lun=1" "command cdb=120000002400 in=36 lun=1"
	expect "task code=0" "task function=$ABORT_TASK victim=1099 lun=1"
	assert_eq "$(sleepers)" "$SUBMITTERS" sleepers

	gate_open stalls
	expect "" "wait all=1"
	assert_eq "$(pages_written)" 99 "pages written"
}

a_closed_channel_submits_nothing() {
	fill_submitters
	ask disconnect
	wait_for 60 channel_sum_is in_flight "$SUBMITTERS"
	gate_open stalls
	wait_for 60 channels_are 0
	assert_eq "$(pages_written)" "$SUBMITTERS" "pages written"
}

# The reads ask for 80 MiB, which is more than the channel may hold.
buffers_are_left_for_others() {
	stall iblock
	ask "$(read10 0 2048) count=80 $STUCK"
	wait_for 60 channel_sum_is waiting 48
	lun_0_works 2048
	expect "status=00 *" "command cdb=120000002400 in=36 lun=1"
}

attributes_keep_their_meaning() {
	stall fileio
	ask "$(write10 0 8) $STUCK" "command cdb=00 attribute=$ORDERED lun=1 aside=1" \
		"command cdb=120000000100 in=1 lun=1 aside=1"
	expect "status=00; status=00" "command cdb=00 attribute=$ORDERED" \
		"command cdb=00 attribute=$HEAD_OF_QUEUE lun=1"
	assert_eq "$(channel_sum waiting)" 2 "commands behind the stuck one"
	gate_open stalls
	expect "status=00; status=00 data=00" "wait all=1"

	# Now the ORDERED command is the one that is stuck.
	gate_close stalls
	ask "$(write10 0 8) attribute=$ORDERED $STUCK" "command cdb=00 lun=1 aside=1"
	expect status=00 "command cdb=00 attribute=$HEAD_OF_QUEUE lun=1"
	assert_eq "$(channel_sum waiting)" 1 "commands behind the ORDERED one"
	gate_open stalls
	expect status=00 "wait all=1"
}

# The ORDERED command makes the writes behind it one batch.
a_batch_is_merged() {
	local page merges lines=()

	stall iblock
	put "/sys/block/${UNDER##*/}/queue/scheduler" none
	for ((page = 0; page < 32; page++)); do
		lines+=("$(write10 $((page * 8)) 8) immediate=1 $STUCK")
	done
	ask "$(read10 0 8) attribute=$ORDERED $STUCK" "${lines[@]}"
	wait_for 60 channel_sum_is waiting 32
	gate_open stalls
	expect "" "wait all=1"
	read -r _ _ _ _ _ merges _ <"/sys/block/${UNDER##*/}/stat"
	assert_range "$merges" 1 31 "merged writes"
}

shrunk_after_a_command() {
	expect "status=00*" "command cdb=120000000100 in=$((1 << 20)) lun=1"
	# KASAN holds freed memory back.
	memory_within 8192 || [[ -e /sys/kernel/debug/kmemleak ]]
}

memory_follows_the_load() {
	stall iblock
	memory_mark
	ask "command cdb=28000000000000000100 in=$((1 << 20)) count=32 lun=1 aside=1"
	wait_for 60 channel_sum_is in_flight 32
	not memory_within 24576
	gate_open stalls
	ask "wait all=1"
	# Longer pauses would let the channel count as idle.
	NO_BACKOFF=yes wait_for 60 shrunk_after_a_command
}

run_tests "others_go_on "{"fileio "{read10,write10},"iblock "{write10,unmap,write_same}} \
	sleepers_are_parallel_and_bounded a_closed_channel_submits_nothing \
	buffers_are_left_for_others attributes_keep_their_meaning a_batch_is_merged \
	memory_follows_the_load
