#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Once disabling a portal group or removing an ACL has returned, nothing that the
# initiator sent reaches the disk any more.
. "$(dirname "$0")/lib/core.sh"
. "$(dirname "$0")/lib/net.sh"
. "$(dirname "$0")/lib/srp.sh"
. "$(dirname "$0")/lib/peer.sh"

setup() {
	rig_loop rxe
	target_load srpt_rs
	gated_disk fenced 8
	peer_identify
}

disable() { put "$TPG/enable" 0; }
remove_acl() { acl_remove "$ACL"; }

contents() { dd if="$UNDER" bs=64k count=1 iflag=direct status=none | cksum; }

# fence disable|remove_acl iblock|fileio: with writes held up in the backstore.
fence() {
	local lba before fencing

	backstore_on "$2" fenced
	target_export
	peer_start ""
	peer_login immediate=68
	before=$(contents)

	gate_close fenced
	for lba in 0 8 16 24; do
		ask "$(write10 "$lba" 8) seed=$((RANDOM + 1)) immediate=1 wait=0 quiet=1"
	done
	ask "idle ms=500"
	{ "$1" && contents >"$TMP/fenced"; } &
	fencing=$!
	# Time for a call that does not wait to return.
	sleep $((2 * PATIENCE))
	gate_open fenced
	wait "$fencing"

	wait_for 30 channels_are 0
	[[ $(contents) != "$before" ]] || fail "no write was held up"
	assert_eq "$(contents)" "$(<"$TMP/fenced")" "the disk, and what it held at the return"
}

run_tests "fence "{disable,remove_acl}" "{iblock,fileio}
