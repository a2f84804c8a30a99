#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Once disabling a portal group or removing an ACL has returned, nothing that the
# initiator sent reaches the disk any more.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"
. "$(dirname "$0")/../lib/peer.sh"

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

restart() { disable && put "$TPG/enable" 1; }

# LIO lets the writes overlap. Whichever wins, the file must tell who gets in.
a_restart_races_with_fencing() {
	local writers=()

	backstore_on iblock fenced
	target_export
	peer_start ""
	for _ in 1 2 3; do
		put "$TPG/enable" 1
		peer_login immediate=68
		gate_close fenced
		ask "$(write10 0 8) immediate=1 wait=0 quiet=1"
		wait_for 30 channel_sum_is in_flight 1
		restart 2>/dev/null &
		writers=($!)
		for _ in 1 2 3 4; do
			disable &
			writers+=($!)
		done
		sleep "$PATIENCE"
		gate_open fenced
		wait "${writers[@]}" || true

		disable
		expect "rejected *" disconnect "$LOGIN"
	done
}

run_tests "fence "{disable,remove_acl}" "{iblock,fileio} a_restart_races_with_fencing
