#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Resets and preemptions end another host's commands in every queue of the target, wait for
# its writes that are in the backstore, and wait for nothing else.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"
. "$(dirname "$0")/../lib/peer.sh"

LUN_RESET=8 ORDERED=2
REGISTER=0 RESERVE=1 PREEMPT=4 PREEMPT_AND_ABORT=5 REGISTRANTS_ONLY=5
# The hosts, by their channels. Each one's key is its number plus 10.
FENCER=0 VICTIM=1 BYSTANDER=2
ABORTED=status=40

setup() {
	CMX_TARGET=srpt_rs srp_rig rxe 8
	reservations_directory
	acl_add "$(initiator_id "$VICTIM")"
	acl_add "$(initiator_id $BYSTANDER)"
	peer_identify
}

# hosts iblock|fileio [TAS]: all have registered for such a backstore, which is LUNs 1 and 2.
hosts() {
	local host

	wait_for 60 channels_are 0
	gated_disk shared 8
	backstore_on "$1" shared
	put "$BACKSTORE/attrib/emulate_tas" "${2:-1}"
	lun_add 1
	lun_add 2
	peer_start ""
	for host in "$FENCER" "$VICTIM" "$BYSTANDER"; do
		peer_login immediate=68 "initiator=$(initiator_id "$host")"
		peer_ready 1
		peer_ready 2
		expect status=00 "$(pr_out "$REGISTER" 0 0 $((host + 10))) lun=1"
	done
}

reserve_for() {
	expect status=00 "use channel=$1" "$(pr_out "$RESERVE" "$REGISTRANTS_ONLY" $(($1 + 10)) 0) lun=1"
}

preemption() { echo "$(pr_out "$1" "$REGISTRANTS_ONLY" $((FENCER + 10)) $((VICTIM + 10))) lun=1"; }

# stall_victim iblock|fileio: with 100 writes. Sets ENTERED to those in the backstore.
stall_victim() {
	gate_close shared
	ask "use channel=$VICTIM"
	write_pages 100 lun=1
	wait_for 60 channel_sum_is in_flight 100
	ENTERED=100
	if [[ $1 == fileio ]]; then
		ENTERED=$SUBMITTERS
		wait_for 60 sleepers_are "$ENTERED"
	else
		wait_for 60 sleepers_are 0
	fi
}

# unanswered IN_FLIGHT: the fencer's request waits, and the target has so many in all.
unanswered() {
	wait_for 60 channel_sum_is in_flight "$1"
	expect "" "use channel=$FENCER" "idle ms=$((500 * PATIENCE))"
}

a_preempt_does_not_queue_behind_its_victim() {
	hosts fileio
	reserve_for "$VICTIM"
	stall_victim fileio
	expect status=00 "use channel=$FENCER" "$(preemption "$PREEMPT")"
	gate_open shared
	ask "use channel=$VICTIM" "wait all=1"
	assert_eq "$(answers status=00) $(pages_written)" "$ENTERED $ENTERED" "good and written"
}

# preempt_and_abort iblock|fileio [HOLDER]: LIO finds only the writes of a holder.
preempt_and_abort() {
	hosts "$1"
	[[ ! $2 ]] || reserve_for "$2"
	stall_victim "$1"
	ask "use channel=$FENCER" "$(preemption "$PREEMPT_AND_ABORT") aside=1"
	# While LIO waits for those, the others have no way in.
	if [[ $2 == "$VICTIM" ]]; then unanswered 101; else unanswered $((ENTERED + 1)); fi
	gate_open shared
	expect status=00 "wait all=1"
	assert_eq "$(pages_written)" "$ENTERED" "pages written at the reply"
	ask "use channel=$VICTIM" "wait all=1"
	[[ $2 == "$VICTIM" ]] || assert_eq "$(answers "$ABORTED")" $((100 - ENTERED)) aborted
	assert_eq "$(pages_written)" "$ENTERED" "pages written in the end"
}

# The victim has nothing in the backstore, since the bystander's write is in its way.
a_bystander_is_neither_aborted_nor_awaited() {
	hosts fileio
	reserve_for "$FENCER"
	gate_close shared
	ask "use channel=$BYSTANDER"
	write_pages 100 lun=1
	wait_for 60 sleepers_are "$SUBMITTERS"
	ask "use channel=$VICTIM" "$(write10 0 8) lun=1 fill=0 immediate=1 aside=1"
	wait_for 60 channel_sum_is in_flight 101
	expect status=00 "use channel=$FENCER" "$(preemption "$PREEMPT_AND_ABORT")"
	expect "$ABORTED" "use channel=$VICTIM" "wait all=1"
	gate_open shared
	ask "use channel=$BYSTANDER" "wait all=1"
	assert_eq "$(answers status=00) $(pages_written)" "100 100" "good and written"
}

# reset TAS: by another LUN. Commands wait for a thread, for an earlier write and for their turn.
reset() {
	hosts fileio "$1"
	stall_victim fileio
	ask "$(write10 800 8) lun=1 fill=1 attribute=$ORDERED aside=1" \
		"use channel=$BYSTANDER" "$(write10 0 8) lun=1 fill=0 aside=1"
	wait_for 60 channel_sum_is in_flight 102
	ask "use channel=$FENCER" "task function=$LUN_RESET lun=2 aside=1"
	unanswered $((ENTERED + 1))
	gate_open shared
	expect "task code=0" "wait all=1"
	wait_for 60 channel_sum_is in_flight 0
	assert_eq "$(pages_written)" "$ENTERED" "pages written"
	ask "use channel=$VICTIM" "idle ms=200" "use channel=$BYSTANDER" "idle ms=200"
	assert_eq "$(answers status=) $(answers "$ABORTED")" "$((102 * $1)) $((102 * $1))" "responses"
}

is_resetting() { grep -qs target_put_cmd_and_wait /proc/[0-9]*/wchan; }

# The first command afterwards gets the unit attention, and is not taken for an older one.
a_reset_through_another_fabric() {
	local resetting

	hosts fileio
	export_by_loopback
	stall_victim fileio
	sg_reset --no-escalate --device "$SG" &
	resetting=$!
	wait_for 60 is_resetting
	gate_open shared
	wait "$resetting"
	ask "wait all=1"
	assert_eq "$(answers "$ABORTED") $(pages_written)" "100 $ENTERED" "aborted and written"
	expect "status=02 sense=6/29/03*" "$(write10 0 8) lun=1"
}

run_tests a_preempt_does_not_queue_behind_its_victim "preempt_and_abort iblock $FENCER" \
	"preempt_and_abort fileio"{," $VICTIM"} a_bystander_is_neither_aborted_nor_awaited \
	"reset "{1,0} a_reset_through_another_fabric
