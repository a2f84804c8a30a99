#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Two hosts with the kernel's ib_srp on one backstore: fences hold, and neither waits for the
# other's queue.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"

setup() {
	CMX_TARGET=srpt_rs srp_rig rxe 8
	reservations_directory
	FIRST_ACL=$ACL
	acl_add "$(initiator_id 1)"
}

# log_in: with BACKSTORE as LUN 1. The second host has DISK_B and SG_B, the first DISK and SG.
log_in() {
	wait_for 60 channels_are 0
	lun_add 1
	srp_connect initiator=1
	srp_disk 1
	DISK_B=$DISK SG_B=$SG
	scsi_ready
	srp_connect queue_size=128 max_cmd_per_lun=120
	srp_disk 1
	scsi_ready
}

job() {
	fio --name=job --thread --direct=1 --ioengine=libaio --buffer_pattern=0x01 --filename="$1" \
		"${@:2}" >"$TMP/job.${1##*/}" 2>&1
}

# stall_first_host: with 100 writes to a file. Sets WRITER.
stall_first_host() {
	gated_disk shared 8
	backstore_add fileio_7000 shared "fd_dev_name=$BACKING"
	log_in
	put "/sys/block/${DISK##*/}/queue/nomerges" 2
	# Only what the target holds is to count, and not the initiator's retries.
	put "$SCSI_DEV"/scsi_disk/*/max_retries 0
	reserve "$SG" --register --param-sark=a
	reserve "$SG_B" --register --param-sark=b
	reserve "$SG_B" --reserve --param-rk=b --prout-type=5
	# This page is cached from now on.
	dd if="$DISK_B" of=/dev/null bs=4k skip=1000 count=1 iflag=direct status=none
	gate_close shared
	(trap - ERR && job "$DISK" --rw=write --size=400k --iodepth=100) &
	WRITER=$!
	wait_for 60 channel_sum_is in_flight 100
	wait_for 60 sleepers_are "$SUBMITTERS"
}

reserve() { sg_persist --no-inquiry --out "${@:2}" "$1"; }

preempt() { reserve "$SG_B" --preempt --param-rk=b --param-sark=a --prout-type=5; }
preempt_and_abort() { reserve "$SG_B" --preempt-abort --param-rk=b --param-sark=a --prout-type=5; }
reset() { sg_reset --no-escalate --device "$SG_B"; }
protect() { put "$FIRST_ACL/lun_1/write_protect" 1; }

only_entered_writes_land() {
	gate_open shared
	wait "$WRITER" || true
	assert_eq "$(pages_written)" "$SUBMITTERS" "pages written"
}

# returns_at_once preempt|protect
returns_at_once() {
	stall_first_host
	"$1"
	only_entered_writes_land
}

# waits_for_the_disk preempt_and_abort|reset
waits_for_the_disk() {
	local fencing

	stall_first_host
	{ "$1" && pages_written >"$TMP/fenced"; } &
	fencing=$!
	wait_for 60 channel_sum_is in_flight $((SUBMITTERS + 1))
	only_entered_writes_land
	wait "$fencing"
	assert_eq "$(<"$TMP/fenced")" "$SUBMITTERS" "pages written at the reply"
}

a_light_host_reads_beside_a_stuck_one() {
	stall_first_host
	dd if="$DISK_B" of=/dev/null bs=4k skip=1000 count=1 iflag=direct status=none
	assert_eq "$(channel_sum in_flight) $(srp_aborts)" "100 0" "requests and aborts"
	gate_open shared
	wait "$WRITER"
}

# One after the other, the last of these writes would wait for half a minute.
both_write_one_block_of_a_slow_disk() {
	local other hot=(--rw=randwrite --size=4k --io_size=256k --iodepth=32 --norandommap)

	backstore_slow slow 8 500
	log_in
	job "$DISK_B" "${hot[@]}" &
	other=$!
	job "$DISK" "${hot[@]}"
	wait "$other"
	assert_eq "$(channel_sum busy) $(channel_sum write_bytes)" "0 $((512 << 10))" "BUSY and bytes"
	srp_undisturbed
}

run_tests "returns_at_once "{preempt,protect} "waits_for_the_disk "{preempt_and_abort,reset} \
	a_light_host_reads_beside_a_stuck_one both_write_one_block_of_a_slow_disk
