#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Four channels carry verified I/O while resets and aborts run beside it.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"

IMMEDIATE=/sys/module/ib_srp/parameters/use_imm_data

setup() {
	local type
	declare -gA DEVICE ADDRESS GROUP

	target_load
	initiator_load
	defer put "$IMMEDIATE" "$(<"$IMMEDIATE")"
	# The block layer rounds a timeout of one second up to as much as two.
	backstore_slow slow 4 2500
	SLOW=$BACKSTORE
	backstore_slow disk 4 2
	for type in rxe siw; do
		rig_loop $type
		target_export
		lun_add 1 "$SLOW"
		DEVICE[$type]=$RDMA_DEV ADDRESS[$type]=$ADDR4 GROUP[$type]=$TPG
	done
}

# A LUN reset ends commands without a response, and ib_srp sends them again only
# when they time out.
recover_quickly() {
	put "$SCSI_DEV/timeout" $((2 * PATIENCE))
	put "$SCSI_DEV"/scsi_disk/*/max_retries -1
}

abort_a_read() {
	local before
	before=$(channel_sum aborted)

	sg_turs "$1" >/dev/null 2>&1 || true
	sg_raw -t 1 -r 4096 -o /dev/null "$1" 28 0 0 0 0 0 0 0 8 0 >/dev/null 2>&1 && return 1
	(($(channel_sum aborted) > before))
}

all_four() { assert_eq "$(channel_values "$1" | xargs)" "$2 $2 $2 $2" "$1"; }

# four_channels rxe|siw USE_IMM_DATA USE_SRQ
four_channels() {
	local slow shared=0 busy

	RDMA_DEV=${DEVICE[$1]} ADDR4=${ADDRESS[$1]}
	wait_for 30 channels_are 0
	put "$IMMEDIATE" "$2"
	put "${GROUP[$1]}/attrib/use_srq" "$3"
	srp_connect ch_count=4 queue_size=32
	srp_disk 1
	slow=$SG
	srp_disk 0
	recover_quickly

	# siw cannot drain a shared queue, so there each channel keeps its own.
	[[ $1 == siw ]] || shared=$3
	all_four shared_receives "$shared"
	all_four immediate_data $(($2 && !shared))

	load_start "$DISK" --iodepth=16 --size=256k --numjobs="$(nproc)" --group_reporting \
		--offset_increment=256k --cpus_allowed="0-$(($(nproc) - 1))" \
		--cpus_allowed_policy=split --thinktime=2ms
	wait_for 60 abort_a_read "$slow"
	wait_for 60 sg_reset --device --no-esc "$SG"
	load_finish "$DISK" "$LOAD"

	# The block layer gives each CPU one channel.
	busy=$(channel_values write_bytes | grep -cvx 0)
	assert_eq "$busy" $(($(nproc) < 4 ? $(nproc) : 4)) "channels that carried writes"
	assert_eq "$(klog_count 'ib_srp: (failed|reconnect)')" 0 "broken connections"
}

CASES=()
for type in rxe siw; do
	CASES+=("four_channels $type "{1,0}" "{0,1})
done
run_tests "${CASES[@]}"
