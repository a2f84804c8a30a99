#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Status, sense data, residuals and task management reach the initiator.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"

setup() {
	srp_rig rxe 4
	put "$NULLB/cmx_disk$RIG/badblocks" +4096-4103
	GOOD=$BACKSTORE
	# A timeout of 1 s fires after up to 2.3 s, and ib_srp then waits 5 s for its abort.
	backstore_slow slow 4 4500
	lun_add 1
	srp_connect
	srp_disk 1
	SLOW_SG=$SG
	srp_disk 0
	scsi_ready
	scsi_ready "$SLOW_SG"
	head -c 4096 /dev/urandom >"$TMP/block"
}

unknown_opcode() {
	assert_match "$(scsi "$SG" c5 0 0 0 0 0)" 'Illegal Request.*Invalid command operation code'
}

address_out_of_range() {
	local sense='Illegal Request.*Logical block address out of range'

	assert_match "$(scsi -r 512 "$SG" 28 0 0 0 20 0 0 0 1 0)" "$sense"
	assert_match "$(scsi -s 512 -i "$TMP/block" "$SG" 2a 0 0 0 20 0 0 0 1 0)" "$sense"
}

backstore_error() {
	local answer
	answer=$(scsi -r 512 "$SG" 28 0 0 0 10 0 0 0 1 0)
	assert_match "$answer" 'Check Condition.*Logical unit communication failure'
}

write_protected() {
	put "$ACL/lun_0/write_protect" 1
	defer put "$ACL/lun_0/write_protect" 0
	assert_match "$(scsi -s 512 -i "$TMP/block" "$SG" 2a 0 0 0 0 0 0 0 1 0)" \
		'Data Protect.*Write protected'
}

# The sense data names the first byte that differs.
miscompare() {
	{ head -c 100 /dev/zero; head -c 924 /dev/zero | tr '\0' x; } >"$TMP/compare"
	assert_match "$(scsi -s 1024 -i "$TMP/compare" "$SG" 89 0 0 0 0 0 0 0 1 0 0 0 0 1 0 0)" \
		'Miscompare.*Info fld=0x64 '
}

# The serial number page is 4 bytes and a string, whatever room there is.
short_answer_has_a_residual() {
	local serial

	serial=$(<"$GOOD/wwn/vpd_unit_serial") serial=${serial##* }
	assert_match "$(scsi -r 255 "$SG" 12 1 80 0 ff 0)" "Received $((4 + ${#serial} + 1)) bytes"
}

short_read_has_a_residual() {
	dd if="$TMP/block" of="$DISK" bs=4096 oflag=direct status=none
	assert_match "$(scsi -r 4096 -o "$TMP/read" "$SG" 28 0 0 0 0 0 0 0 1 0)" 'Good.* 512 bytes'
	cmp "$TMP/read" <(head -c 512 "$TMP/block")
}

write_of_the_wrong_length() {
	assert_match "$(scsi -s 1024 -i "$TMP/block" "$SG" 2a 0 0 0 0 20 0 0 1 0)" 'Illegal Request'
	assert_match "$(scsi -s 512 -i "$TMP/block" "$SG" 2a 0 0 0 0 20 0 0 2 0)" 'Illegal Request'
	cmp -n 1024 -i 16384:0 "/dev/cmx_disk$RIG" /dev/zero
}

# An aborted command has no response, so its credit must come back in another.
credits_are_back() {
	scsi_ready
	wait_for 30 file_is "/sys/class/scsi_host/host$SRP_HOST/req_lim" "$(channel_values credits)"
}

# abort_task CDB_AND_BUFFER...
abort_task() {
	local aborted
	aborted=$(channel_values aborted)

	assert_match "$(scsi -t 1 "$@")" DID_TIME_OUT
	assert_eq "$(srp_aborts)" 1 aborts
	klog_has 'ABORT_TASK: Sending TMR_FUNCTION_COMPLETE'
	assert_eq "$(channel_values aborted)" $((aborted + 1)) aborted
	credits_are_back
}

abort_read() { abort_task -r 512 "$SLOW_SG" 28 0 0 0 0 0 0 0 1 0; }
abort_write() { abort_task -s 4096 -i "$TMP/block" "$SLOW_SG" 2a 0 0 0 0 0 0 0 8 0; }

lun_reset() {
	sg_reset --device --no-esc "$SG"
	assert_match "$(scsi "$SG" 0 0 0 0 0 0)" 'Unit Attention.*Bus device reset function occurred'
	credits_are_back
	copy_verify "$DISK"
}

# 49 bytes end between the additional sense code and its qualifier: 0e/03 reads as 0e/00.
sense_is_cut_to_the_response_size() {
	put "$TPG/attrib/srp_max_rsp_size" 49
	defer put "$TPG/attrib/srp_max_rsp_size" 256
	acl_add "$(initiator_id 1)"
	srp_login initiator=1
	scsi_ready
	assert_match "$(scsi -s 1024 -i "$TMP/block" "$SG" 2a 0 0 0 0 20 0 0 1 0)" \
		'Illegal Request.*Invalid information unit'
	srp_undisturbed
}

run_tests unknown_opcode address_out_of_range backstore_error write_protected \
	miscompare short_answer_has_a_residual short_read_has_a_residual \
	write_of_the_wrong_length abort_read abort_write lun_reset \
	sense_is_cut_to_the_response_size
