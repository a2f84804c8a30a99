#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The benchmark works. No case looks at how fast anything is.
. "$(dirname "$0")/lib/core.sh"
. "$(dirname "$0")/lib/net.sh"

cd "$(dirname "$0")/.." || exit

# The far end of a veth pair stands in for the other host.
bench_hosts() {
	python3 -m tools.bench hosts --device "$RDMA_DEV" --address "$ADDR4" \
		--initiator "nsenter --net=/run/netns/$PEER_NS" --initiator-device "$PEER_RDMA_DEV" \
		--output "$TMP" --only read-4k-32 --rounds 1 --seconds "$PATIENCE" "$@"
}

# The smaller of the two targets' medians, rounded down.
least() {
	python3 -c 'import json, sys
print(int(min(json.load(sys.stdin)["suites"]["hosts"]["metrics"][sys.argv[1]]["medians"])))' \
		"read-4k-32/$1" <"$TMP/results.json"
}

attribution() {
	python3 -m unittest --quiet tools.bench.test_bench
}

two_hosts_are_measured_and_left_clean() {
	rig_pair rxe
	bench_hosts >"$TMP/report"
	assert_match "$(<"$TMP/report")" 'rdma_rxe\), MTU 4096'
	assert_range "$(least packets)" 1 10 "packets that reach the target for each read"
	assert_range "$(least driver_ns)" 1 1000000000000 "the driver's part of the profile"
	grep -q '4 KiB read, depth 32' "$TMP/chart.svg"
	not module_loaded ib_srpt
	not module_loaded srpt_rs
	not test -e /dev/srpbench
	not test -e /sys/kernel/config/target/srpt
}

a_target_in_use_is_left_alone() {
	rig_pair rxe
	load_module ib_srpt
	not bench_hosts 2>"$TMP/error"
	assert_match "$(<"$TMP/error")" 'ib_srpt is loaded'
	module_loaded ib_srpt
}

# Each state checks by itself that its rule has matched and its events have come.
connects_are_measured_and_left_clean() {
	local suite

	for suite in hooks record; do
		python3 -m tools.bench guest "$suite" --output "$TMP" --rounds 1 --seconds 0.5
	done
	python3 -m tools.bench report --output "$TMP" >"$TMP/report"
	assert_match "$(<"$TMP/report")" 'connect +stock +armed.*connect +idle +recording'
	assert_eq "$(grep -cE 'whole host, instructions +[1-9].* [1-9].* [0-9.]+$' "$TMP/report")" 2 rows
	not module_loaded rdma_cmx
	not test -e /sys/kernel/tracing/instances/rdma_cmx_bench
}

run_tests attribution two_hosts_are_measured_and_left_clean \
	a_target_in_use_is_left_alone connects_are_measured_and_left_clean
