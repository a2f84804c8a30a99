#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Shows, with none of our modules loaded, the fault of rxe's that soak.sh tolerates.
# rxe warns only once, so this needs a fresh kernel. Not part of `make test`.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/cm.sh"

# Most connections just break, or stand still.
read_is_torn() { [[ $(timeout $((3 * PATIENCE)) read_mixer "$PEER_ADDR4" 7471) == torn ]]; }

late_ack_tears_a_read() {
	not module_loaded rdma_cmx
	MTU=1500 rig_pair rxe
	link_impair delay 5ms 2ms reorder 10%
	cm_peer_start "$TMP/peer" in_peer -s 4 listen "$PEER_ADDR4" 7471

	klog_tolerate "$RXE_LATE_ACK"
	wait_for 120 read_is_torn
	klog | grep WARNING: | grep -F "$RXE_LATE_ACK"
}

run_tests late_ack_tears_a_read
