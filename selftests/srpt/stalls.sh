#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# While one LUN's disk is stuck, ib_srp escalates to a reset of the whole host. The
# I/O of another LUN on the same channel goes through that without an error.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"

setup() {
	CMX_TARGET=srpt_rs srp_rig rxe 8
}

write() { exec dd if=/dev/zero of="$DISK" bs=4k count=1 oflag=direct 2>/dev/null; }
unmap() { exec sg_unmap --force --timeout=1 --lba=0 --num=8 "$SG" 2>/dev/null; }

# healthy_lun_survives iblock|fileio write|unmap
healthy_lun_survives() {
	local healthy

	gated_disk stalls 8
	backstore_on "$1" stalls
	lun_add 1
	srp_login
	healthy=$DISK
	srp_disk 1
	put "$SCSI_DEV/timeout" 1
	load_start "$healthy" --iodepth=2 --thinktime=50ms

	gate_close stalls
	spawn "$2"
	wait_for 120 klog_has 'ib_srp: reconnect succeeded'
	load_finish "$healthy" "$LOAD"
	gate_open stalls
}

run_tests "healthy_lun_survives "{"fileio write","iblock unmap","iblock write"}
