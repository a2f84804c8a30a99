#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The target's statistics are exact, outlast sessions, and call nothing an error
# that a healthy system does.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"

MODULE=/sys/module/srpt_rs

setup() {
	rig_loop rxe
	backstore_slow slow 4 300
	SLOW=$BACKSTORE
	backstore_block disk 4 badblocks=+4096-4103
}

serve() {
	target_load srpt_rs
	target_export
}

stat_is() { assert_eq "$(<"$MODULE/stats/$1")" "$2" "$1"; }
stats_of() { echo "$MODULE/backstores/$(<"$1/statistics/scsi_dev/indx")"; }
exported() { find "$MODULE/backstores" -name name -exec cat {} + | sort | xargs -d '\n'; }
refusals() { (cd "$MODULE/refusals" && grep -vx 0 -- * | xargs); }
total() { echo $(($(tr ' ' + <"$1"))); }

log_out() {
	srp_logout "$@"
	wait_for 30 file_is "$MODULE/stats/channels" 0
}

only_a_failure_is_an_error() {
	local declined

	serve
	srp_login
	scsi_ready
	declined=$(<"$MODULE/stats/declined")
	assert_range "$declined" 1 20 "declined in the scan"
	assert_match "$(scsi "$SG" c5 0 0 0 0 0)" 'Invalid command operation code'
	assert_match "$(scsi -r 512 "$SG" 28 0 0 1 0 0 0 0 1 0)" 'out of range'
	lun_add 1 "$SLOW"
	assert_match "$(scsi "$SG" 0 0 0 0 0 0)" 'Unit Attention'
	stat_is declined $((declined + 3))
	echo "0 0 77" >"/sys/class/scsi_host/host$SRP_HOST/scan"
	stat_is errors 0

	assert_match "$(scsi -r 512 "$SG" 28 0 0 0 10 0 0 0 1 0)" 'Check Condition'
	assert_range "$(channel_values errors)" 1 6 "errors with the initiator's retries"
	stat_is errors "$(channel_values errors)"
	stat_is busy 0
}

totals_outlast_sessions() {
	local first commands

	serve
	acl_add "$(initiator_id 1)"
	srp_login ch_count=2
	first=$SRP_HOST
	copy_verify "$DISK" 8192
	srp_login initiator=1
	copy_verify "$DISK" 4096
	stat_is sessions 2
	stat_is channels 3
	commands=$(channel_sum commands)

	srp_logout "$first"
	wait_for 30 file_is "$MODULE/stats/channels" 1
	stat_is sessions 1
	log_out
	stat_is sessions 0
	stat_is logins 3
	stat_is write_bytes 12288
	stat_is in_flight 0
	assert_range "$(<"$MODULE/stats/commands")" "$commands" $((commands + 20)) commands
}

# More than the log's limit lets through.
refusals_by_cause() {
	serve
	for _ in {1..12}; do srp_refused initiator=9; done
	srp_refused ioc_guid=0000000000000001
	put "$TPG/enable" 0
	srp_refused
	assert_eq "$(refusals)" "disabled:1 no_acl:12 wrong_target:1" refusals
	stat_is logins 0
}

latency_by_backstore() {
	local slow fast lun buckets

	serve
	lun_add 1 "$SLOW"
	lun_add 2 "$SLOW"
	slow=$(stats_of "$SLOW") fast=$(stats_of "$BACKSTORE")
	srp_connect
	for lun in 1 2; do
		srp_disk "$lun"
		scsi_ready
		dd if=/dev/zero of="$DISK" bs=4k count=2 oflag=direct status=none
	done
	echo "0 0 77" >"/sys/class/scsi_host/host$SRP_HOST/scan"
	log_out

	assert_eq "$(exported)" "iblock_7000/disk iblock_7000/slow" backstores
	assert_eq "$(total "$slow/write_latency")" 4 "writes to both of its LUNs"
	assert_eq "$(total "$fast/write_latency")" 0 "writes to the other backstore"
	# None took less than the disk does.
	read -ra buckets <"$slow/latency_bounds_us"
	assert_eq "${#buckets[@]} ${buckets[7]}" "12 262144" bounds
	assert_match "$(<"$slow/write_latency")" '^(0 ){8}[0-9]+( [0-9]+){3}$' buckets
	assert_range "$(<"$slow/write_time_us")" 1200000 120000000 "time in writes"
	assert_range "$(total "$fast/other_latency")" 1 100 "queries in the scan"

	lun_remove "$TPG/lun/lun_1"
	assert_eq "$(total "$slow/write_latency")" 4 "writes while one LUN is left"
	# A channel that has used the backstore keeps its counts in memory.
	srp_login
	srp_disk 2
	lun_remove "$TPG/lun/lun_2"
	assert_eq "$(exported)" iblock_7000/disk backstores
	lun_add 1 "$SLOW"
	assert_eq "$(total "$slow/write_latency")" 0 "writes since it was exported anew"
}

a_name_is_one_word() {
	serve
	null_disk odd 4
	backstore_add iblock_7000 $'a "b"\n' "udev_path=$BACKING"
	lun_add 1
	assert_eq "$(<"$(stats_of "$BACKSTORE")/name")" 'iblock_7000/a\x20"b"\x0a' name
}

run_tests only_a_failure_is_an_error totals_outlast_sessions refusals_by_cause \
	latency_by_backstore a_name_is_one_word
