#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A task-management reply never overtakes the data or the response of a command that
# it ended. Once srp_peer has the reply it forgets the victims and revokes their keys,
# so a late response is printed as stray and late data breaks the channel.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"
. "$(dirname "$0")/../lib/peer.sh"

ABORT_TASK=1 LUN_RESET=8

setup() {
	rig_loop "${CMX_DRIVER:-rxe}"
	target_load srpt_rs
	backstore_block disk 8
	target_export
	gated_disk slow 8
	backstore_on iblock slow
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

# abort TAG OTHER VICTIM PAUSE: the gate keeps the victim from ending before the abort arrives.
abort() {
	gate_close slow
	ask "$2 count=2" "$3 lun=1" "$4" "task function=$ABORT_TASK victim=$1 lun=1 aside=1" \
		"command cdb=00 quiet=1"
	local early=$ANSWER
	gate_open slow
	ask "wait all=1"
	assert_eq "$early$ANSWER" "task code=0" "abort of $3"
}

# reset TAG OTHER VICTIM PAUSE: a command that is just entering LIO can be answered with
# the reset's unit attention, ahead of the reply.
reset() {
	expect "?(status=02 sense=6/29/03*([!;]); )task code=0" "$2 count=2" "$3" "$4" "task function=$LUN_RESET"
	peer_ready 0
}

abort_after_the_response() {
	session 4096
	expect "task code=5" "$(read10 0 8) tag=1000 quiet=1" "task function=$ABORT_TASK victim=1000"
	settled
}

# race SQ_SIZE FUNCTION: meets victims as they fetch a table or data, run, wait or send.
race() {
	local io shape blocks options pause tag=1000

	session "$1"
	for io in read10 write10; do
		for shape in "1" "256" "64 pieces=64" "64 pieces=32 listed=0"; do
			read -r blocks options <<<"$shape"
			for pause in 0 5; do
				((++tag))
				"$2" "$tag" "$($io 0 "$blocks") $options quiet=1 aside=1" \
					"$($io 256 "$blocks") $options quiet=1 aside=1 tag=$tag" "idle ms=$pause"
			done
		done
	done
	settled
}

run_tests abort_after_the_response "race "{4096,16}" "{abort,reset}
