#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Shows, with none of our modules loaded, that LIO's PREEMPT AND ABORT picks the wrong
# commands. Unless target_core_mod has patches/target/, the first case fails, and the second
# can hang ib_srpt for good. Not part of `make test`.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"
. "$(dirname "$0")/../lib/peer.sh"

# Each host's number is that of its channel, and one less than its key.
FENCER=0 VICTIM=1 BYSTANDER=2
REGISTER=0 RESERVE=1 PREEMPT_AND_ABORT=5
REGISTRANTS_ONLY=5
GOOD=status=00 TASK_ABORTED=status=40

setup() {
	rig_loop rxe
	target_load ib_srpt
	not module_loaded rdma_cmx
	reservations_directory
	peer_identify
}

# reserve_out ACTION TYPE KEY ACTION_KEY: a line for srp_peer.
reserve_out() { printf 'command cdb=5f%02x%02x00000000001800 out=24 fill=0 data=%016x%016x' "$@"; }

# start HOLDER|none: every host is registered, and has a write that waits in the backstore.
start() {
	local host

	gated_disk fenced 8
	backstore_on iblock fenced
	tpg_add
	lun_add
	for host in "$FENCER" "$VICTIM" "$BYSTANDER"; do acl_add "$(initiator_id "$host")"; done
	peer_start ""
	for host in "$FENCER" "$VICTIM" "$BYSTANDER"; do
		peer_login "initiator=$(initiator_id "$host")"
		expect "$GOOD" "$(reserve_out "$REGISTER" 0 0 $((host + 1)))"
	done
	[[ $1 == none ]] || expect "$GOOD" "use channel=${!1}" \
		"$(reserve_out "$RESERVE" "$REGISTRANTS_ONLY" $((${!1} + 1)) 0)"
	gate_close fenced
	for host in "$FENCER" "$VICTIM" "$BYSTANDER"; do
		expect "" "use channel=$host" "$(write10 $((8 * host)) 8) aside=1" "idle ms=1000"
	done
}

# held_by FENCER|VICTIM|BYSTANDER|none
held_by() {
	start "$1"
	ask "use channel=$FENCER" \
		"$(reserve_out "$PREEMPT_AND_ABORT" "$REGISTRANTS_ONLY" $((FENCER + 1)) $((VICTIM + 1))) aside=1" \
		"idle ms=$((2000 * PATIENCE))"
	[[ ! $ANSWER ]] || fail "the fence is answered with $ANSWER before the victim's write has ended"
	gate_open fenced
	expect "$GOOD; $GOOD" "wait all=1"
	expect "$TASK_ABORTED" "use channel=$VICTIM" "wait all=1"
	expect "$GOOD" "use channel=$BYSTANDER" "wait all=1"
}

a_wrong_key_aborts_nothing() {
	start FENCER
	expect 'status=18*' "use channel=$FENCER" \
		"$(reserve_out "$PREEMPT_AND_ABORT" "$REGISTRANTS_ONLY" $((FENCER + 1)) 99)"
	gate_open fenced
	expect "$GOOD" "use channel=$VICTIM" "wait all=1"
}

run_tests "held_by "{FENCER,VICTIM,BYSTANDER,none} a_wrong_key_aborts_nothing
