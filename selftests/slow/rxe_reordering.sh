#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Shows, with none of our modules loaded, the fault of rxe's that soak.sh tolerates.
# It fails unless rxe has patches/rxe/. Not part of `make test`.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/cm.sh"

received() { cat "/sys/class/net/$NETDEV/statistics/rx_bytes"; }

late_ack_tears_no_read() {
	local i outcome broken=0

	not module_loaded rdma_cmx
	MTU=1500 rig_pair rxe
	link_impair delay 5ms 2ms reorder 10%
	cm_peer_start "$TMP/peer" in_peer -s 4 listen "$PEER_ADDR4" 7471

	for ((i = 1; i <= 30; i++)); do
		# It prints nothing if its connection lasts.
		outcome=$(timeout $((3 * PATIENCE)) read_mixer "$PEER_ADDR4" 7471) || true
		[[ $outcome != torn ]] || fail "a READ was torn on connection $i"
		[[ $outcome != broken ]] || ((++broken))
	done
	log "$broken of 30 connections broke, and $(received) bytes arrived"
	(($(received) > 1 << 20)) || fail "too little was read to tell"
}

run_tests late_ack_tears_no_read
