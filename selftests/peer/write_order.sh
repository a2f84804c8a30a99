#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A write that is stuck in a backstore, and may have been given up, never lands on a later
# one, whichever way that comes. It holds up no write to other blocks.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"
. "$(dirname "$0")/../lib/peer.sh"

ABORT_TASK=1 LUN_RESET=8

# Blocks from here on do not pass the gate, so a write to them could overtake.
OPEN=2048

setup() {
	CMX_TARGET=srpt_rs srp_rig rxe 8
	gated_disk shared 8
	printf '%s\n' "0 $OPEN linear $BACKING 0" "$OPEN 14336 linear $UNDER $OPEN" |
		dm create cmx_halves
	defer dm remove --retry cmx_halves
	BACKING=$(dm_device cmx_halves)
	backstore_on iblock shared
	SHARED=$BACKSTORE
	lun_add 1
	lun_add 2
	acl_add "$(initiator_id 1)"
	peer_identify
}

log_in() {
	peer_login immediate=68 "$@"
	peer_ready 1
	peer_ready 2
}

# leave LINE: a command for LUN 1 or 0, which sticks in the gate.
leave() {
	wait_for 60 channels_are 0
	peer_start ""
	log_in
	gate_close shared
	ask "$1 aside=1 quiet=1 tag=1000"
	wait_for 30 channel_sum_is in_flight 1
}

# stays_behind LUN: the command that was left covers the block OPEN, and not the next.
stays_behind() {
	ask "$(write10 "$OPEN" 1) lun=$1 seed=2 aside=1 "{immediate=0,immediate=1}
	expect status=00 "$(write10 $((OPEN + 1)) 1) lun=$1" "idle ms=$((500 * PATIENCE))"
	gate_open shared
	ask "wait all=1"
	# Under load they may have run out of patience, and after a reset one is told of that.
	[[ $ANSWER == *status=00* ]] || expect status=00 "$(write10 "$OPEN" 1) lun=$1 seed=2"
	wait_for 30 channel_sum_is in_flight 0
	peer_ready "$1"
	expect "status=00 data=right" "$(read10 "$OPEN" 1) lun=$1 seed=2"
}

# by_login OPTION: the later write comes through another channel.
by_login() {
	leave "$(write10 $((OPEN - 1)) 2) lun=1 seed=1"
	log_in "$1"
	stays_behind 1
}

# by_the_same_channel FUNCTION: the initiator gives up, and does not wait for the reply.
by_the_same_channel() {
	leave "$(write10 $((OPEN - 1)) 2) lun=1 seed=1"
	ask "task function=$1 victim=1000 lun=1 aside=1 quiet=1"
	stays_behind 1
}

writes_that_are_outstanding_together_have_no_order() {
	leave "$(write10 $((OPEN - 1)) 2) lun=1 seed=1"
	expect status=00 "$(write10 "$OPEN" 1) lun=1"
}

a_stuck_write_makes_a_later_one_busy() {
	leave "$(write10 $((OPEN - 1)) 2) lun=1 seed=1"
	log_in multi=1
	expect status=08 "$(write10 "$OPEN" 1) lun=1"
	klog_has "LUN 1 gets BUSY"
}

by_another_initiator_and_lun() {
	leave "$(write10 $((OPEN - 1)) 2) lun=1 seed=1"
	log_in "initiator=$(initiator_id 1)"
	stays_behind 2
}

by_another_port() {
	leave "$(write10 $((OPEN - 1)) 2) lun=1 seed=1"
	rig_loop rxe
	tpg_add
	lun_add 0 "$SHARED"
	acl_add
	peer_identify
	peer_start ""
	peer_login immediate=68
	stays_behind 0
}

# left_by unmap|write_same
left_by() {
	leave "$($1 $((OPEN - 8)) 9) lun=1"
	log_in multi=1
	stays_behind 1
}

left_by_a_copy_from_another_lun() {
	leave "$(extended_copy "$TPG/lun/lun_0/link" "$SHARED" $((OPEN - 1)) 2)"
	log_in multi=1
	stays_behind 1
}

run_tests "by_login multi="{0,1} "by_the_same_channel "{$ABORT_TASK,$LUN_RESET} \
	by_another_initiator_and_lun by_another_port "left_by "{unmap,write_same} \
	left_by_a_copy_from_another_lun writes_that_are_outstanding_together_have_no_order \
	a_stuck_write_makes_a_later_one_busy
