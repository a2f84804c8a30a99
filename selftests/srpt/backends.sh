#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Commands that LIO and its backends mishandle if a fabric passes them on as they come.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"
. "$(dirname "$0")/../lib/peer.sh"

ORDERED=2 HEAD_OF_QUEUE=1
PROTECTED=1 NULLIO=2 SLOW=3 HUGE=4 CHECKED=5 SHARED=6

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
	BACKING=none
	backstore_add rd_mcp_7000 huge rd_pages=$((2 << 20)),rd_nullio=1
	put "$BACKSTORE/attrib/pi_prot_type" 1
	lun_add $HUGE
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

protected_command_of_no_blocks() {
	local cdb

	session "$PROTECTED"
	for cdb in 2800 2860 2a00 2a60; do
		expect status=00 "command cdb=$cdb.00000000.00.0000.00 lun=$PROTECTED"
	done
	expect "status=00*" "command cdb=2800.00000000.00.0000.00 in=512 lun=$PROTECTED"
}

# 2^23 blocks are 0 bytes in 32 bits, and one more is one block.
protected_length_must_not_wrap() {
	local write16=8a00.0000000000000000

	session "$HUGE"
	expect "status=02 sense=5/0e/03*" "command cdb=$write16.00800000.0000 lun=$HUGE"
	expect "status=02 sense=5/0e/03*" "command cdb=$write16.00800001.0000 out=512 lun=$HUGE"
}

# scsi_debug completes in an interrupt, and the trace's third flag says whether one is running.
protection_is_verified_outside_interrupts() {
	scsi_debug_disk dif=1 dix=1
	backstore_add iblock_7000 checked "udev_path=$BACKING"
	put "$BACKSTORE/attrib/pi_prot_type" 1
	lun_add "$CHECKED"
	probe_calls sbc_dif_verify

	session "$CHECKED"
	expect "status=00; status=00 data=right" "$(write10 0 64) lun=$CHECKED seed=1" \
		"$(read10 0 64) lun=$CHECKED seed=1"
	assert_eq "$(probed_calls | cut -d ' ' -f 2 | cut -c 3)" . "each verification's flag"
}

# read_completes_in thread|interrupt
read_completes_in() {
	local wanted='^[hHs]$'

	[[ $1 != thread ]] || wanted='^\.$'
	: >"$TRACING/trace"
	expect "status=00*" "$(read10 0 8) lun=$SHARED"
	assert_match "$(probed_calls | tail -n 1 | cut -d ' ' -f 2 | cut -c 3)" "$wanted" "its flag"
}

# LIO completes directly since Linux 7.1, and until 7.3 another fabric can make that deadlock.
commands_complete_in_the_interrupt_where_that_is_safe() {
	local alone=interrupt shared=interrupt

	scsi_debug_disk
	backstore_add iblock_7001 shared "udev_path=$BACKING"
	[[ -e $BACKSTORE/attrib/complete_type ]] || alone=thread shared=thread
	! kernel_before 7.3 || shared=thread
	lun_add "$SHARED"
	probe_calls target_complete_ok_work
	session "$SHARED"
	read_completes_in "$alone"
	export_by_loopback
	read_completes_in "$shared"
}

# LIO takes only a command with outgoing data for a write.
write_protection_holds_in_any_direction() {
	local cdb buffer

	session 0
	expect status=00 "$(write10 0 1) fill=165"
	put "$ACL/lun_0/write_protect" 1
	defer put "$ACL/lun_0/write_protect" 0
	for cdb in 4100.00000000.00.0001.00 9300.0000000000000000.00000001.0000 \
		7f00000000000018.000d.0000.0000000000000000.0000000000000000.00000001; do
		for buffer in in=512 "" out=512; do
			expect "status=02 sense=[57]/*" "command cdb=$cdb $buffer"
		done
	done
	expect "status=00 data=(a5\*512)" "$(read10 0 1)"
}

# LIO would warn, and release a lock that it has not taken.
compare_and_write_meets_a_unit_attention() {
	local command="command cdb=8900.0000000000000008.00000001.0000 out=1024 fill=0"

	session 0
	expect "task code=0" "task function=8"
	expect "status=02 sense=6/29/*" "$command"
	expect status=00 "$command"
}

# It would wait for the slow one's lock, and keep that if it is aborted meanwhile.
empty_compare_and_write_takes_no_lock() {
	local command="command cdb=8900.0000000000000008.0000000"

	session "$SLOW"
	# It is answered while the slow one is still there to be aborted.
	expect "status=00; task code=0*" \
		"${command}1.0000 out=1024 fill=0 lun=$SLOW tag=1000 aside=1" "idle ms=200" \
		"${command}0.0000 lun=$SLOW" "task function=1 victim=1000 lun=$SLOW"
	# The abort has released the lock.
	expect "status=02 sense=e/1d/*" "${command}1.0000 out=1024 fill=1 lun=$SLOW"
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

run_tests protected_blocks_need_a_buffer protected_command_of_no_blocks \
	protected_length_must_not_wrap protection_is_verified_outside_interrupts \
	commands_complete_in_the_interrupt_where_that_is_safe write_protection_holds_in_any_direction \
	compare_and_write_meets_a_unit_attention empty_compare_and_write_takes_no_lock \
	unfilled_read_returns_zeros ordered_command_runs_after_an_abort attributes_decide_the_order
