#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A write that is stuck in a backstore never lands on a later one, whichever way that
# comes, and holds up no write to other blocks.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"
. "$(dirname "$0")/../lib/peer.sh"

BUSY=status=08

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
	ask "$1 aside=1 quiet=1"
	wait_for 30 channel_sum_is in_flight 1
}

# written LUN: a condition for wait_for.
written() {
	ask "$(write10 "$OPEN" 1) lun=$1 seed=2"
	[[ $ANSWER == status=00 ]]
}

# stays_behind LUN: the command that was left covers the block OPEN, and not the next.
stays_behind() {
	expect status=00 "$(write10 $((OPEN + 1)) 1) lun=$1"
	expect "$BUSY; $BUSY" "$(write10 "$OPEN" 1) lun=$1 seed=2 "{wait=0,immediate=1}
	klog_has "LUN $1 gets BUSY"
	gate_open shared
	wait_for 30 written "$1"
	wait_for 30 channel_sum_is in_flight 0
	expect "status=00 data=right" "$(read10 "$OPEN" 1) lun=$1 seed=2"
}

# by_login OPTION: the later write comes through another channel.
by_login() {
	leave "$(write10 $((OPEN - 1)) 2) lun=1 seed=1"
	log_in "$1"
	stays_behind 1
}

by_the_same_channel() {
	leave "$(write10 $((OPEN - 1)) 2) lun=1 seed=1"
	stays_behind 1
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

# designator BACKSTORE: its descriptor in an EXTENDED COPY.
designator() {
	local serial
	serial=$(<"$1/wwn/vpd_unit_serial")
	serial=${serial##* }
	serial=${serial//-/}
	echo "e4000000.01030010.6001405${serial:0:25}.0000000000000200"
}

left_by_a_copy_from_another_lun() {
	local list=0018.0040.00000000.0000001c.00000000

	list+=$(designator "$TPG/lun/lun_0/link")$(designator "$SHARED")
	list+=$(printf '0200.0018.0000.0001.0000.0002.%016x.%016x' 0 $((OPEN - 1)))
	leave "command cdb=830000000000000000000000006c0000 out=108 fill=0 data=$list"
	log_in multi=1
	stays_behind 1
}

run_tests "by_login multi="{0,1} by_the_same_channel by_another_initiator_and_lun \
	by_another_port "left_by "{unmap,write_same} left_by_a_copy_from_another_lun
