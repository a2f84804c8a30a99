#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A flood of connections overwrites the record's entries, but loses none of its counts
# and takes no memory. CMX_FULL=1 makes 10,000 connections, with the ring at its real size.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/cm.sh"
. "$(dirname "$0")/../lib/record.sh"

ROUND=100 ROUNDS=4
[[ ! ${CMX_FULL-} ]] || ROUNDS=100

# Each side records a connection when it is made and when it ends.
KINDS=("side="{connect,accept}" outcome="{connected,closed})

# visit ROUNDS
visit() {
	local round

	for ((round = 0; round < $1; round++)); do
		timeout $((120 * PATIENCE)) cm_peer -n "$ROUND" visit "$ADDR4" 1 >/dev/null
		MADE=$((MADE + ROUND))
	done
	wait_for 60 has_lines "$TMP/server" "$MADE" DISCONNECTED
	assert_file "$STATISTICS/record_entries" $((4 * MADE))
}

# The bytes in kmalloc's caches. Shrinking empties their per-CPU stocks.
allocated() {
	local cache
	for cache in /sys/kernel/slab/kmalloc-[0-9]*; do echo 1 >"$cache/shrink"; done
	awk '/^kmalloc-[0-9]/ { sum += $2 * $4 } END { print sum }' /proc/slabinfo
}

allocated_at_most() { GROWN=$(($(allocated) - $1)) && ((GROWN <= $2)); }
has_read_all() { [[ $(tail -n 1 "$TMP/read") == *"\"seq\":$((4 * MADE)),"* ]]; }

accounted_for() {
	LOST=$(jq -s 'map(.lost) | add // 0' "$TMP/lost")
	(($(wc -l <"$TMP/read") + LOST >= 4 * MADE))
}

each_connection_is_read_once_or_counted_as_lost() {
	local MADE=0 reader kind before size side

	rig_loop rxe
	record_on
	cm_peer_start "$TMP/server" listen 0.0.0.0 1
	spawn cmxctl events --follow --json >"$TMP/read" 2>"$TMP/lost"
	reader=$!

	# In halves, so that the reader meets entries that it has printed already.
	for _ in 1 2; do
		ROUND=$((ROUND / 2)) visit 1
		wait_for 60 has_read_all
	done
	as_words <"$TMP/read" >"$ENTRIES"
	for kind in "${KINDS[@]}"; do
		# shellcheck disable=SC2086 # Two words.
		assert_eq "$(entry_count $kind)" $ROUND "entries with $kind"
	done

	[[ ${CMX_FULL-} ]] || write_file "$RING/buffer_size_kb" 8
	size=$(<"$RING/buffer_total_size_kb")
	# A reader that has stopped holds up no connect.
	kill -STOP "$reader"
	defer stop "$reader" KILL
	before=$(allocated)
	visit $((ROUNDS - 1))
	# What the record keeps of one id is over 300 bytes, and a connection has two.
	wait_for 30 allocated_at_most "$before" $((65536 + 100 * MADE)) || fail "it grew by $GROWN bytes"
	assert_file "$RING/buffer_total_size_kb" "$size"

	kill -CONT "$reader"
	wait_for 300 has_read_all
	wait_for 60 accounted_for
	log "$MADE connections, $LOST entries lost, $GROWN bytes more allocated"
	assert_range "$LOST" 1 $((4 * MADE)) "entries lost"
	assert_eq $(($(wc -l <"$TMP/read") + LOST)) $((4 * MADE)) "entries read or lost"
	assert_eq "$(grep -o '"seq":[0-9]*' "$TMP/read" | sort | uniq -d)" "" "entries read twice"

	assert_file "$STATISTICS/record_missed" 0
	for side in connects:closed-here accepts:closed-by-peer; do
		assert_eq "$(tally "$RDMA_DEV" "${side%:*}" connected)" "$MADE" "$side"
		assert_eq "$(tally "$RDMA_DEV" "${side%:*}" closed "${side#*:}")" "$MADE" "$side"
	done
}

run_tests each_connection_is_read_once_or_counted_as_lost
