#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Commands that LIO and its backends mishandle if a fabric passes them on as they come.
. "$(dirname "$0")/lib/core.sh"
. "$(dirname "$0")/lib/net.sh"
. "$(dirname "$0")/lib/srp.sh"
. "$(dirname "$0")/lib/peer.sh"

ORDERED=2 HEAD_OF_QUEUE=1
PROTECTED=1 NULLIO=2 SLOW=3

setup() {
	rig_loop rxe
	target_load srpt_rs
	backstore_block disk 8
	target_export
	BACKING=none
	backstore_add rd_mcp_7000 protected rd_pages=64
	put "$BACKSTORE/attrib/pi_prot_type" 1
	lun_add $PROTECTED
	backstore_add rd_mcp_7000 nullio rd_pages=64,rd_nullio=1
	lun_add $NULLIO
	backstore_slow slow 8 1000
	lun_add $SLOW
	peer_identify
}

session() {
	peer_start ""
	peer_login
	peer_ready "$1"
}

# With protection information, LIO goes by the CDB whatever buffer there is.
protected_blocks_need_a_buffer() {
	session "$PROTECTED"
	expect "status=02 sense=5/0e/03*" "command cdb=2a000000000000000100 lun=$PROTECTED"
	expect "status=02 sense=5/*" "command cdb=2a600000000000000100 lun=$PROTECTED"
	expect "status=02 sense=5/*" "command cdb=28600000000000000200 in=512 lun=$PROTECTED"
	expect "status=00" "$(write10 0 1) lun=$PROTECTED seed=1"
}

unfilled_read_returns_zeros() {
	session "$NULLIO"
	expect "status=00" "$(write10 0 1) fill=165"
	# Enough reads for their buffers to have come back for reuse.
	expect "" "$(read10 0 1) count=40 quiet=1"
	expect "status=00 data=(a5\*512)" "$(read10 0 1)"
	expect "status=00 data=(00\*512)" "$(read10 0 1) lun=$NULLIO"
}

ordered_command_runs_after_an_abort() {
	session "$SLOW"
	expect "*task code=*" "$(read10 0 1) lun=$SLOW tag=1000 quiet=1 wait=0" \
		"task function=1 victim=1000 lun=$SLOW"
	expect "status=00" "command cdb=00 lun=$SLOW attribute=$ORDERED"
	expect "status=00" "command cdb=00 lun=$SLOW"
}

# An unknown opcode tells the answers apart: it fails, and the slow write does not.
attributes_decide_the_order() {
	local slow failing="command cdb=ff lun=$SLOW wait=0"

	session "$SLOW"
	slow="$(write10 0 1) lun=$SLOW wait=0"
	expect "status=02*; status=00" "$slow" "$failing" wait
	expect "status=00; status=02*" "$slow" "$failing attribute=$ORDERED" wait
	expect "status=00; status=02*" "$slow attribute=$ORDERED" "$failing" wait
	expect "status=02*; status=00" "$slow attribute=$ORDERED" \
		"$failing attribute=$HEAD_OF_QUEUE" wait
}

run_tests protected_blocks_need_a_buffer unfilled_read_returns_zeros \
	ordered_command_runs_after_an_abort attributes_decide_the_order
