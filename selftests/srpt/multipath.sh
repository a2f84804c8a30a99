#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Two paths lead to one disk, which looks just as it does on ib_srpt, and I/O
# goes on while each path is logged out and in.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"

MAP=cmx_multipath

setup() {
	local path

	need_command dmsetup
	need_modules dm_multipath dm_round_robin
	# Left loaded, it would swallow the unit attentions that other tests look for.
	load_module scsi_dh_alua
	for path in 0 1; do
		rig_loop rxe
		DEVICES[path]=$RDMA_DEV ADDRESSES[path]=$ADDR4
	done
	backstore_block block 4
	BACKSTORES=("$BACKSTORE")
	backstore_file file 4
	BACKSTORES+=("$BACKSTORE")
}

serve() {
	target_load "$1"
	for RDMA_DEV in "${DEVICES[@]}"; do
		tpg_add
		lun_add 0 "${BACKSTORES[0]}"
		lun_add 1 "${BACKSTORES[1]}"
		acl_add
	done
}

path_in() {
	srp_connect "device=${DEVICES[$1]}" "address=${ADDRESSES[$1]}"
	HOSTS[$1]=$SRP_HOST
}

# describe FILE: what a host goes by, for each LUN on each path.
describe() {
	local path lun

	for path in 0 1; do
		path_in "$path"
		for lun in 0 1; do
			srp_disk "$lun"
			WWID[2 * lun + path]=$(<"$SCSI_DEV/wwid")
			od -An -tx1 "$SCSI_DEV"/{inquiry,vpd_pg80,vpd_pg83}
			sg_rtpg "$SG"
		done
		srp_logout
	done >"$1"
}

same_identity_as_on_ib_srpt() {
	serve ib_srpt
	describe "$TMP/ib_srpt"
	target_unload
	serve "$CMX_TARGET"
	describe "$TMP/ours"
	diff "$TMP/ib_srpt" "$TMP/ours"

	assert_match "${WWID[0]}" ^naa.6001405 wwid
	assert_eq "${WWID[1]}" "${WWID[0]}" "the block LUN's second path"
	assert_eq "${WWID[3]}" "${WWID[2]}" "the file LUN's second path"
	not test "${WWID[0]}" = "${WWID[2]}"
}

# table LUN: what multipathd would load for the two paths.
table() {
	local host paths=''

	for host in "${HOSTS[@]}"; do
		srp_disk "$1" "$host"
		paths+=" $DISK 1"
	done
	echo "0 8192 multipath 1 queue_if_no_path 1 alua 1 1 round-robin 0 2 1$paths"
}

# failover LUN
failover() {
	local path device

	serve "$CMX_TARGET"
	path_in 0
	path_in 1
	dm create "$MAP" --table "$(table "$1")"
	defer dm remove --force --retry "$MAP"
	device=$(dm_device "$MAP")
	load_start "$device" --iodepth=16 --thinktime=2ms

	for path in 0 1; do
		srp_logout "${HOSTS[path]}"
		load_advances "$device"
		path_in "$path"
		dm reload "$MAP" --table "$(table "$1")"
		dm resume --noflush --nolockfs "$MAP"
	done
	load_finish "$device" "$LOAD"
	# The load would also outlast a break of the other path, by waiting for it.
	assert_eq "$(klog_count 'ib_srp: reconnect succeeded')" 0 reconnects
}

failover_on_block() { failover 0; }
failover_on_file() { failover 1; }

run_tests same_identity_as_on_ib_srpt failover_on_block failover_on_file
