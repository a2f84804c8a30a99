#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A write that tcmu has timed out, and that its daemon still holds, stays ahead of later
# writes to its blocks and of fences.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"
. "$(dirname "$0")/../lib/peer.sh"

LUN_RESET=8

find_ring() {
	local name
	name=$(grep -lsx tcm-user/7000/held /sys/class/uio/*/name) || return 1
	name=${name%/name}
	RING=/dev/${name##*/}
}

setup() {
	CMX_TARGET=srpt_rs srp_rig rxe 8
	need_modules target_core_user
	BACKING=none
	backstore_add user_7000 held dev_size=$((1 << 20)),max_data_area_mb=1
	put "$BACKSTORE/attrib/cmd_time_out" 1
	wait_for 30 find_ring
	mkfifo "$TMP/orders"
	exec {ORDERS}<>"$TMP/orders"
	tcmu_daemon "$RING" <&"$ORDERS" &
	defer stop $!
	lun_add 1
	peer_identify
}

# held_up_until_the_daemon_is_done LINE ANSWER BYTE: in the end the block has that byte.
held_up_until_the_daemon_is_done() {
	peer_start ""
	peer_login
	peer_ready 1
	# The daemon holds a write of this byte.
	expect "status=02 sense=2/08/00*" "$(write10 0 1) lun=1 fill=255"
	# It answers an INQUIRY meanwhile, which proves nothing about the write.
	expect status=00 "command cdb=12 lun=1" "$1 lun=1 aside=1" "idle ms=$((500 * PATIENCE))"
	echo >&"$ORDERS"
	expect "$2" "wait all=1"
	peer_ready 1
	expect "status=00 data=($3\*512)" "$(read10 0 1) lun=1"
}

a_later_write() { held_up_until_the_daemon_is_done "$(write10 0 1) fill=1" status=00 01; }
a_reset() { held_up_until_the_daemon_is_done "task function=$LUN_RESET" "task code=0" ff; }

has_commands() { (($(channel_sum commands) >= $1)); }

# The daemon always keeps one of these reads, so its ring runs empty only if the target pauses them.
a_later_write_beside_endless_reads() {
	wait_for 60 channels_are 0
	acl_add "$(initiator_id 1)"
	peer_start ""
	peer_login "initiator=$(initiator_id 1)"
	peer_ready 1
	echo "$(read10 255 1) lun=1 count=100000000 wait=0 quiet=1" >&"$TO_PEER"
	wait_for 60 has_commands 200
	a_later_write
}

run_tests a_later_write a_reset a_later_write_beside_endless_reads
