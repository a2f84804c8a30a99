#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A write whose data rxe has fetched only in part never reaches the backstore.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"
. "$(dirname "$0")/../lib/peer.sh"

MISSING=/sys/module/tamper/parameters/missing

setup() {
	CMX_TARGET=srpt_rs srp_rig rxe 8
	load_module tamper
	peer_identify
}

# torn BLOCKS MISSING_BYTES [OPTION...]
torn() {
	peer_start ""
	peer_login
	expect status=00 "$(write10 0 "$1") seed=1 ${*:3}"
	put "$MISSING" "$2"
	expect closed "$(write10 0 "$1") seed=2 ${*:3}"
	file_is "$MISSING" 0
	klog_has 'completed a READ without all of its data'
	wait_for 30 channels_are 0

	peer_login
	expect "status=00 data=right" "$(read10 0 "$1") seed=1"
}

# These end in a packet of fewer than eight bytes, whose last is read a second time.
short_tails_arrive_whole() {
	local shape

	peer_start ""
	peer_login
	for shape in "1 512" "1 128" "8 1024" "8 2048" "2 4" "129 257"; do
		expect "status=00; status=00 data=right" \
			"$(write10 0 "${shape% *}") seed=${shape#* } pieces=${shape#* } listed=0" \
			"$(read10 0 "${shape% *}") seed=${shape#* }"
	done
}

run_tests "torn 1 256" "torn 128 4096" "torn 2048 1024" "torn 64 1024 pieces=4" \
	short_tails_arrive_whole
