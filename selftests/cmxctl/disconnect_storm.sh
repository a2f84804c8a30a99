#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Listing and ending connections while their programs close them, their device goes and the module
# is unloaded. What is looked for is a fault in the kernel's log, a hang or a leak, so this tells
# most on the debug kernel.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/cm.sh"
. "$(dirname "$0")/../lib/connections.sh"
. "$(dirname "$0")/../lib/lio.sh"
. "$(dirname "$0")/../lib/nvme.sh"
. "$(dirname "$0")/../lib/record.sh"

ROUNDS=2

setup() { need_command cmxctl jq; }

# again CMD...: runs it over and over, until `calm` or the end of the case.
again() {
	(
		trap - ERR
		while [[ -e $TMP/storm ]]; do "$@" || sleep 0.2; done
	) &
	LOOPS+=($!)
}

storm() {
	LOOPS=()
	truncate -s 0 "$TMP"/{storm,ended,errors}
	defer calm
}

calm() {
	[[ -e $TMP/storm ]] || return 0
	unlink "$TMP/storm"
	wait "${LOOPS[@]}" || true
}

program() { timeout $((10 * PATIENCE)) cm_peer "$@" &>/dev/null; }

load_generator() { timeout $((10 * PATIENCE)) cmxctl load "$@" &>/dev/null; }

nvmet_is_idle() { ! rdma resource show cm_id | grep -q "state CONNECT .*nvmet"; }

end_all() { cmxctl disconnect --json --port 1-65535 >>"$TMP/ended" 2>>"$TMP/errors"; }

ended_count() { grep -c '"result":"ended"' "$TMP/ended" || true; }
has_ended() { (($(ended_count) >= $1)); }
more_are_ended() { wait_for 120 has_ended $(($(ended_count) + 4)); }

# Much quicker than cmxctl, and also hits ids in every other state: it asks about the newest id and
# its neighbours, with each QP that there is.
ask_blindly() {
	local index newest qpns id qpn verbs=(disconnect show follow show)

	read -r index newest qpns < <(rdma -j resource show cm_id 2>/dev/null |
		jq -r 'select(length > 0) | [.[0].ifindex, (map(.["cm-idn"]) | max)] +
			(map(.lqpn // 0) | unique[-6:]) | join(" ")') || return 1
	for ((id = newest > 6 ? newest - 6 : 0; id < newest + 6; id++)); do
		for qpn in $qpns; do
			echo "${verbs[id % 4]} $index $id $qpn accept" >/dev/rdma_cmx || true
		done
	done 2>/dev/null
}

# survives_closes_and_unplugs rxe|siw
survives_closes_and_unplugs() {
	local round

	record_on
	rig_loop "$1"
	nvme_export
	nvme_connect "$ADDR4" 4420 reconnect_delay=1
	storm
	again program listen "$ADDR4" "$PORT"
	again program -n 8 connect "$ADDR4" "$PORT"
	again program -n 8 visit "$ADDR4" "$PORT"
	again end_all
	again ask_blindly
	more_are_ended
	# nvmet can return its CQ too late for a device that goes; see kernel-faults.rst. So
	# rdma_load is the owner in the kernel from here on.
	nvme_disconnect
	wait_for 60 nvmet_is_idle
	load_module rdma_load
	again load_generator serve "$ADDR4"
	again load_generator storm "$ADDR4" --connections 8
	for ((round = 0; round < ROUNDS; round++)); do
		more_are_ended
		rdma_del "$RDMA_DEV"
		rdma_add "$RDMA_DEV" "$1" "$NETDEV"
	done
	more_are_ended
	calm
	assert_eq "$(<"$TMP/errors")" "" "cmxctl's errors"
}

survives_unloading() {
	local round

	load_module rdma_cmx
	rig_loop rxe
	storm
	again program listen "$ADDR4" "$PORT"
	again program -n 8 connect "$ADDR4" "$PORT"
	again end_all
	for ((round = 0; round < ROUNDS; round++)); do
		more_are_ended
		NO_BACKOFF=1 wait_for 120 rmmod rdma_cmx 2>/dev/null
		insert_module rdma_cmx
	done
	calm
	assert_eq "$(grep -vE 'is not loaded|there is no /dev' "$TMP/errors" || true)" "" errors

	exec 3<>/dev/rdma_cmx
	fails_with 1 "in use" rmmod rdma_cmx
	exec 3>&-
}

cases=("survives_closes_and_unplugs rxe" survives_unloading)
# Otherwise no iWARP connection can be ended.
! can_query_qps || cases+=("survives_closes_and_unplugs siw")

run_tests "${cases[@]}"
