#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A write that a replaced channel has left in a backstore never lands on newer data,
# and holds up no other logical unit.
. "$(dirname "$0")/lib/core.sh"
. "$(dirname "$0")/lib/net.sh"
. "$(dirname "$0")/lib/srp.sh"
. "$(dirname "$0")/lib/peer.sh"

BUSY=status=08 LUN_RESET=8
EXTENDED_COPY="command cdb=83000000000000000000000000100000 out=16 fill=0"

# gated_lun LUN: holds its commands while the mapping cmx_gateLUN is suspended.
gated_lun() {
	null_disk "gated$1" 8
	dm create "cmx_gate$1" --table "0 16384 linear $BACKING 0"
	defer dm remove --retry "cmx_gate$1"
	BACKING=$(dm_device "cmx_gate$1")
	backstore_add "iblock_700$1" "gated$1" "udev_path=$BACKING"
	lun_add "$1"
}

setup() {
	need_command dmsetup
	need_modules dm_mod
	CMX_TARGET=srpt_rs srp_rig rxe 8
	gated_lun 1
	gated_lun 2
	peer_identify
}

log_in() {
	peer_login immediate=68
	peer_ready 1
	peer_ready 2
}

# leave_write LUN: for LUN 1, and then 2.
leave_write() {
	dm suspend --nolockfs "cmx_gate$1"
	defer dm resume "cmx_gate$1"
	ask "$(write10 0 1) lun=$1 seed=1 immediate=1 wait=0 quiet=1"
	wait_for 30 file_is "$CHANNELS"/*/in_flight "$1"
}

# written LUN: a condition for wait_for.
written() {
	ask "$(write10 0 1) lun=$1 seed=2"
	[[ $ANSWER == status=00 ]]
}

writes_stay_behind_the_old_channel() {
	peer_start ""
	log_in
	leave_write 1

	log_in
	expect "$BUSY; $BUSY" "$(write10 0 1) lun=1 seed=2"{," immediate=1"}
	klog_has 'LUN 1 gets BUSY'
	wait_for 30 written 0
	expect "$BUSY" "$EXTENDED_COPY"
	# A further channel of the same login is held back too.
	peer_login multi=1
	expect "$BUSY; status=00" "$(write10 0 1) seed=2 lun="{1,0}

	dm resume cmx_gate1
	wait_for 30 written 1
	wait_for 30 channels_are 2
	expect "status=00 data=right" "$(read10 0 1) lun=1 seed=2"
}

a_stalled_unit_holds_up_no_other() {
	peer_start ""
	log_in
	leave_write 1
	leave_write 2

	log_in
	expect "$BUSY; $BUSY" "$(write10 0 1) seed=2 lun="{1,2}
	dm resume cmx_gate2
	wait_for 30 written 2
	expect "task code=0" "task function=$LUN_RESET lun=0"
	not written 1
}

each_has_one_request() { [[ $(cat "$CHANNELS"/*/in_flight | xargs) == "1 1" ]]; }

a_stalled_reset_holds_up_no_other() {
	peer_start ""
	log_in
	leave_write 1
	peer_login multi=1
	ask "task function=$LUN_RESET lun=1 wait=0 quiet=1"
	wait_for 30 each_has_one_request

	peer_login
	expect "task code=0" "task function=$LUN_RESET lun=0"
}

run_tests writes_stay_behind_the_old_channel a_stalled_{unit,reset}_holds_up_no_other
