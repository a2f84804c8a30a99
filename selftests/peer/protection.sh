#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A LUN that is read-only for a host, or no longer mapped, takes no write from it that had
# not entered the backstore, by whatever command.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"
. "$(dirname "$0")/../lib/peer.sh"

ORDERED=2
PROTECTED="status=02 sense=7/27/00"

setup() {
	CMX_TARGET=srpt_rs srp_rig rxe 8
	SOURCE=$BACKSTORE
	peer_identify
}

# log_in: with BACKSTORE as LUN 1.
log_in() {
	wait_for 60 channels_are 0
	lun_add 1
	peer_start ""
	peer_login immediate=68
	peer_ready 1
}

protect() { put "$ACL/lun_1/write_protect" 1; }
unmap_lun() { unlink_luns "$ACL/lun_1"; }

# The writes were meant for the old backstore, and must not go to the new one either.
remap_lun() {
	unmap_lun
	mkdir "$ACL/lun_1"
	ln -s "$TPG/lun/lun_2" "$ACL/lun_1/link"
	defer unmap_lun
}

# waiting_writes_are_refused HOW ANSWER
waiting_writes_are_refused() {
	backstore_block spare 8
	mkdir "$TPG/lun/lun_2"
	defer lun_remove "$TPG/lun/lun_2"
	ln -s "$BACKSTORE" "$TPG/lun/lun_2/link"
	gated_disk revoked 8
	backstore_on fileio revoked
	log_in
	gate_close revoked
	write_pages 100 lun=1
	wait_for 60 channel_sum_is in_flight 100
	wait_for 60 sleepers_are "$SUBMITTERS"
	"$1"
	gate_open revoked
	ask "wait all=1"
	assert_eq "$(answers "status=$2") $(pages_written)" "$((100 - SUBMITTERS)) $SUBMITTERS" \
		"refused and written"
}

a_copy_needs_a_writable_destination() {
	local copy

	gated_disk golden 8
	backstore_on iblock golden
	log_in
	copy=$(extended_copy "$SOURCE" "$BACKSTORE" 0 8)
	expect status=00 "$(write10 0 8) fill=1"
	protect
	expect "$PROTECTED*; $PROTECTED*; $PROTECTED*" "$copy" "$copy immediate=1" "$copy lun=1"
	assert_eq "$(pages_written)" 0 "pages written"
	expect status=00 "$(extended_copy "$BACKSTORE" "$SOURCE" 8 8)"

	# The first copy sticks in the gate, and the protection comes while the second waits for it.
	put "$ACL/lun_1/write_protect" 0
	gate_close golden
	ask "$copy aside=1" "$(extended_copy "$SOURCE" "$BACKSTORE" 8 8) attribute=$ORDERED immediate=1 aside=1"
	wait_for 60 channel_sum_is waiting 1
	wait_for 60 is_copying
	protect
	gate_open golden
	expect "status=00; $PROTECTED*" "wait all=1"
	assert_eq "$(pages_written)" 1 "pages written"
}

is_copying() { grep -qs +xcopy_wq /proc/[0-9]*/comm; }

# SANITIZE, FORMAT UNIT, RESET WRITE POINTER, an ATA command, and a WRITE with incoming data.
a_disk_behind_lio_is_protected_by_opcode() {
	local address command

	scsi_debug_disk
	need_modules target_core_pscsi
	IFS=: read -ra address <<<"$SCSI_ADDRESS"
	BACKSTORE=$LIO/core/pscsi_7000/disk
	mkdir -p "$BACKSTORE"
	defer backstore_remove "$BACKSTORE"
	put "$BACKSTORE/control" "scsi_host_id=${address[0]},scsi_channel_id=0,scsi_target_id=0,scsi_lun_id=0"
	put "$BACKSTORE/udev_path" "$BACKING"
	put "$BACKSTORE/enable" 1
	log_in
	expect status=00 "$(write10 0 1) lun=1 fill=165"
	protect
	for command in 4802 04 "04 in=8" 9404 8506 "2a00.00000000.00.0001.00 in=512"; do
		expect "$PROTECTED*" "command lun=1 cdb=$command"
	done
	expect "status=00 data=(a5\*512)" "$(read10 0 1) lun=1"
	# ATA's IDENTIFY DEVICE reaches the disk, which does not know it.
	expect "status=02 sense=5/20/*" "command lun=1 cdb=85080e0000000100000000000000ec00 in=512"
	put "$ACL/lun_1/write_protect" 0
	expect "status=02 sense=5/20/*" "command lun=1 cdb=4802"
}

run_tests "waiting_writes_are_refused "{"protect 02.sense=7/27","unmap_lun 02.sense=5/25","remap_lun 08"} \
	a_copy_needs_a_writable_destination a_disk_behind_lio_is_protected_by_opcode
