#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Each way in which ib_srp can describe a buffer moves the right bytes.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"

setup() {
	target_load
	backstore_block disk 8
	rig_loop siw
	target_export
	SIW=("device=$RDMA_DEV" "address=$ADDR4")
	rig_loop rxe
	target_export
}

# login_on rxe|siw OPTION...
login_on() {
	local path=()

	[[ $1 == rxe ]] || path=("${SIW[@]}")
	srp_login "${path[@]}" queue_size=4 "${SRP_LARGE[@]}" "${@:2}"
	disk_unlimit
}

# One MR holds 2 MiB on rxe, so this takes two descriptors.
SEVERAL=$(((2 << 20) + 4608))

# Without allow_ext_sg the initiator cannot send it, so the next cases' table is
# partial indeed.
table_does_not_fit() {
	login_on rxe cmd_sg_entries=1
	not dd if="$DISK" of=/dev/null bs="$SEVERAL" count=1 iflag=direct 2>/dev/null
	klog_has 'Could not fit S/G list into SRP_CMD'
}

partial_table() {
	login_on rxe cmd_sg_entries=1 allow_ext_sg=1
	copy_verify "$DISK" "$SEVERAL" "$BACKING"
	srp_undisturbed
}

# With no registration, every run of pages has a descriptor of its own.
# unregistered rxe|siw DESCRIPTORS_IN_A_COMMAND
unregistered() {
	initiator_load never_register=1
	login_on "$1" "cmd_sg_entries=$2" allow_ext_sg=1
	copy_verify "$DISK" $((255 * 4096 - 512)) "$BACKING"
	srp_undisturbed
}

# Sizes on both sides of the most that fits in the command itself.
immediate_data() {
	local bytes

	login_on "$1"
	klog_has 'ib_srp: using immediate data'
	for bytes in 512 8192 8704; do copy_verify "$DISK" "$bytes" "$BACKING"; done
}

run_tests table_does_not_fit partial_table "immediate_data rxe" "immediate_data siw" \
	"unregistered rxe 255" "unregistered rxe 2" "unregistered siw 2"
