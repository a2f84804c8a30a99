#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Commands that do not fit the send queue wait for room or go in pieces. None is
# lost, and only one above the target's limit in bytes fails.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"

MAX_COMMAND=$((32 << 20))

tiny_queue() {
	srp_rig "$1" 16
	put "$TPG/attrib/srp_sq_size" 16
	# Into registered memory, 8 MiB take only half of the queue.
	[[ $1 != rxe ]] || initiator_load never_register=1
	srp_login_large queue_size=65 allow_ext_sg=1

	# Small commands queue up behind two large ones, which outgrow the whole queue.
	fio_verify "$DISK" \
		--name=8m --bs=8m --size=8m \
		--name=4m --bs=4m --offset=8m --size=4m \
		--name=small --bsrange=512-16k --offset=12m --size=1m
	reads_what_is_stored 8M
	srp_undisturbed
	assert_eq "$(channel_values requested_depth)" 16 requested_depth
	assert_eq "$(channel_values errors)" 0 errors
	assert_eq "$(channel_values busy)" 0 busy
	wait_for 30 file_is "$CHANNELS"/*/waiting 0
}

# sg's own buffers are in large pieces, so one command can carry this much.
sg_transfer() {
	sg_dd "$1=$SG" "$2" bs=512 cdbsz=16 bpt=$(($3 / 512)) count=$(($3 / 512)) >/dev/null 2>&1
}

limit_in_bytes() {
	local commands before

	srp_rig siw 64
	srp_login_large queue_size=4 max_sect=131072
	scsi_ready

	before=$(channel_values read_bytes)
	not sg_transfer if of=/dev/null $((MAX_COMMAND + 512))
	not sg_transfer of if=/dev/zero $((MAX_COMMAND + 512))
	assert_eq "$(klog_count 'srpt_rs: .*refused because it moves more than 32 MiB')" 2 refusals
	assert_range $(($(channel_values read_bytes) - before)) 0 4096 "bytes read"
	assert_eq "$(channel_values write_bytes)" 0 "bytes written"

	commands=$(channel_values commands)
	sg_transfer if of=/dev/null "$MAX_COMMAND"
	# sg_dd begins with an INQUIRY.
	assert_eq "$(channel_values commands)" $((commands + 2)) commands
	srp_undisturbed
}

run_tests "tiny_queue rxe" "tiny_queue siw" limit_in_bytes "tiny_queue force_mr"
