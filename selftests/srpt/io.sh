#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Data survives the round trip at every size, in each way that rdma_rw can move
# it, over both address families.
#
#   CMX_FULL=1  also keeps 64 commands of each power of two in flight
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"

every_size_at_full_depth() {
	local size

	for ((size = 512; size <= 8 << 20; size *= 2)); do
		fio_verify "$DISK" "--bs=$size" --size=$((64 * size))
	done
}

verified_io() {
	local address

	srp_rig "$1" $((CMX_FULL ? 512 : 16))
	for address in "$ADDR4" "$ADDR6"; do
		srp_login "address=$address" queue_size=65 max_sect=2048 sg_tablesize=256
		assert_range "$(<"$SCSI_DEV/queue_depth")" 64 65 "the initiator's depth"
		disk_unlimit
		fio_verify "$DISK" \
			--name=small --bsrange=512-8k --size=384k \
			--name=medium --bsrange=512-64k --offset=1m --size=2m \
			--name=large --bsrange=128k-1m --offset=4m --size=2m
		# Reading back would not notice a write and a read that err alike.
		copy_verify "$DISK" $((129 * 512)) "$BACKING"
		[[ $1 != force_mr ]] || target_has_mrs
		srp_logout
	done
	for address in "$ADDR4" "$ADDR6"; do
		srp_login_large "address=$address" queue_size=65
		fio_verify_whole $((8 << 20)) 1
		((!CMX_FULL)) || every_size_at_full_depth
		srp_logout
	done
	srp_undisturbed
}

# On rxe only force_mr gives the target a pool of them.
target_has_mrs() {
	local users
	users=$(rdma resource show pd | awk '!/\[ib_(core|srp)\]/ {
		for (i = 1; i < NF; i++) if ($i == "users") sum += $(i + 1) } END { print sum }')
	assert_range "$users" 8 100000 "users of the target's protection domains"
}

run_tests "verified_io rxe" "verified_io siw" "verified_io force_mr"
