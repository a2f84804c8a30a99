#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Taking an initiator's access away while it has commands in flight ends, and
# nobody else notices.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"

setup() {
	srp_rig rxe 4
	backstore_slow slow 4 100
	SLOW=$BACKSTORE
	backstore_block other 4
}

# Starts a bystander in portal group 1, and a victim in portal group $1.
start_both() {
	srp_login
	BYSTANDER=$SRP_HOST BYSTANDER_DISK=$DISK
	load_start "$DISK" --iodepth=4 --size=128k --thinktime=5ms
	BYSTANDER_LOAD=$LOAD

	(($1 == 1)) || tpg_add "" "$1"
	acl_add "$(initiator_id 1)"
	lun_add 1 "$SLOW"
	srp_connect initiator=1
	srp_disk 1
	put "/sys/class/srp_remote_ports/port-$SRP_HOST:1/fast_io_fail_tmo" 0
	load_start "$DISK" --iodepth=16 --size=256k --continue_on_error=all --thinktime=5ms
}

bystander_is_undisturbed() {
	load_finish "$BYSTANDER_DISK" "$BYSTANDER_LOAD"
	srp_undisturbed "$BYSTANDER"
}

# A wait for the initiator's timers would take 30 s or more.
promptly() {
	local start=$SECONDS
	"$@"
	assert_range $((SECONDS - start)) 0 $((25 * PATIENCE)) "seconds for $1"
}

acl() {
	start_both 1
	promptly acl_remove "$ACL"
	wait_for 30 channels_are 1
	bystander_is_undisturbed
}

lun() {
	start_both 1
	promptly lun_remove "$TPG/lun/lun_1"
	assert_match "$(scsi -r 512 "$SG" 28 0 0 0 0 0 0 0 1 0)" 'Logical unit not supported'
	channels_are 2
	bystander_is_undisturbed
}

portal_group() {
	start_both 2
	promptly tpg_remove "$TPG"
	wait_for 30 channels_are 1
	bystander_is_undisturbed

	# ib_srpt would have disabled the whole port.
	srp_logout "$BYSTANDER"
	srp_login
}

disabling() {
	start_both 2
	promptly put "$TPG/enable" 0
	wait_for 30 channels_are 1
	bystander_is_undisturbed
}

run_tests acl lun portal_group disabling
