#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The sizing helpers never count fewer work requests than rdma_rw uses.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"

# counts_cover MODE MR READ WRITE: the payloads of that mode, in pages.
counts_cover() {
	local log counts

	[[ $1 != force_mr ]] || force_mr
	rig_loop "${1/force_mr/rxe}"
	load_module rw_count "address=$ADDR4"
	log=$(klog)
	assert_match "$log" "pages: mr=$2 read=$3 write=$4"$'\n'
	assert_match "$log" "compared=([0-9]+) exact=([0-9]+) refused=[0-9]+ too_low=0"
	counts=("${BASH_REMATCH[@]}")
	log "${counts[0]}"
	assert_range "${counts[1]}" 750 1512 "transfers compared"
	# A count that is merely huge would never be too low either.
	assert_range "${counts[2]}" 250 1512 "exact counts"
}

run_tests "counts_cover "{"rxe 0 32 32","force_mr 256 256 256","siw 256 256 6"}
