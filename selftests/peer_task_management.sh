#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A task-management reply never overtakes the data or the response of a command that
# it ended. Once srp_peer has the reply it forgets the victims and revokes their keys,
# so a late response is printed as stray and late data breaks the channel.
. "$(dirname "$0")/lib/core.sh"
. "$(dirname "$0")/lib/net.sh"
. "$(dirname "$0")/lib/srp.sh"
. "$(dirname "$0")/lib/peer.sh"

ABORT_TASK=1 LUN_RESET=8

setup() {
	rig_loop "${CMX_DRIVER:-rxe}"
	target_load srpt_rs
	backstore_block disk 8
	target_export
	backstore_slow slow 8 500
	lun_add 1
	peer_identify
}

# session SQ_SIZE: with a small send queue, commands also wait for room.
session() {
	put "$TPG/attrib/srp_sq_size" "$1"
	peer_start ""
	peer_login
	peer_ready 1
	ask credits
	CREDITS=$ANSWER
}

# Nothing came late, and the aborted commands' credits have come back.
settled() {
	[[ $ANSWER != *@(stray|closed|timeout|malformed)* ]] || fail "got: $ANSWER"
	peer_ready 0
	peer_ready 1
	expect "status=00; status=00; $CREDITS" "$(write10 0 1) lun=1" "$(write10 0 1)" credits
}

abort_in_the_backstore() {
	session 4096
	ask "$(read10 0 8) lun=1 tag=1000 quiet=1 wait=0" \
		"task function=$ABORT_TASK victim=1000 lun=1"
	assert_match "$ANSWER" '^task code=[05]$'
	settled
}

# race SQ_SIZE FUNCTION: meets victims as they fetch a table or data, run, wait or send.
race() {
	local lines=() io shape blocks options io_line pause tag=1000

	session "$1"
	for io in read10 write10; do
		for shape in "1" "256" "64 pieces=64" "64 pieces=32 listed=0"; do
			read -r blocks options <<<"$shape"
			io_line="$($io 0 "$blocks") $options quiet=1 wait=0"
			for pause in 0 5; do
				lines+=("$io_line count=2" "$io_line tag=$((++tag))" "idle ms=$pause"
					"task function=$2 victim=$tag" "command cdb=00")
			done
		done
	done
	ask "${lines[@]}"
	assert_eq "$(grep -o 'task code=[05]' <<<"$ANSWER" | wc -l)" 16 "replies"
	settled
}

run_tests abort_in_the_backstore "race "{4096,16}" "{$ABORT_TASK,$LUN_RESET}
