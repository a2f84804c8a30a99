#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Two ends that are tuned differently settle on a depth that both can carry.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"

# settles rxe|siw SRP_SQ_SIZE QUEUE_SIZE
settles() {
	local host granted credits counters

	RDMA_DEV=${DEVICE[$1]} ADDR4=${ADDRESS[$1]}
	wait_for 30 channels_are 0
	put "${GROUP[$1]}/attrib/srp_sq_size" "$2"
	srp_login "queue_size=$3"
	host=/sys/class/scsi_host/host$SRP_HOST

	assert_range "$(channel_values requested_depth)" 4 $(($2 < 16 ? 16 : $2)) requested_depth
	granted=$(channel_values granted_depth) credits=$(channel_values credits)
	assert_range "$credits" 2 $((granted / 2 < 128 ? granted / 2 : 128)) credits
	# The initiator keeps one credit for task management.
	assert_eq "$(<"$host/can_queue")" $(($3 < credits ? $3 : credits - 1)) "the initiator's depth"

	fio_verify "$DISK" --bs=2k --size=512k --iodepth=256
	wait_for 30 file_is "$host/req_lim" "$credits"
	srp_undisturbed
	# A credit without a posted receive would have ended the connection on siw.
	counters=/sys/class/infiniband/$RDMA_DEV/ports/1/hw_counters
	[[ $1 == siw ]] || assert_eq "$(<"$counters/rcvd_rnr_err")" 0 "receiver-not-ready errors"
}

setup() {
	local type
	declare -gA DEVICE ADDRESS GROUP

	target_load
	backstore_block disk 4
	for type in rxe siw; do
		rig_loop $type
		target_export
		DEVICE[$type]=$RDMA_DEV ADDRESS[$type]=$ADDR4 GROUP[$type]=$TPG
	done
}

# 65535 is past rxe's largest completion queue and siw's largest send queue.
run_tests "settles rxe 16 512" "settles siw 4 512" "settles rxe 4096 2" \
	"settles rxe 65535 512" "settles siw 65535 512"
