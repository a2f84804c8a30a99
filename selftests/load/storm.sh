#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# rdma_load's connection storms, its server and its device file.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/load.sh"

setup() {
	load_module rdma_load
	rig_pair
	link_prepare
}

served() { grep -q "\"accepted\": $1" "$SERVED"; }

# hold ARGUMENT...: starts a storm, as STORM, and waits until it is connected.
hold() {
	rm -f "$TMP/go"
	mkfifo "$TMP/go"
	exec {GO}<>"$TMP/go"
	cmxctl load storm --json --hold "$@" <"$TMP/go" >"$TMP/storm" 2>&1 &
	STORM=$!
	defer stop "$STORM"
	wait_for 60 grep -q Holding "$TMP/storm"
}

# release STATUS: lets the storm close, and waits for it to end with STATUS.
release() {
	local status=0

	echo >&"$GO"
	wait "$STORM" || status=$?
	OUT=$(<"$TMP/storm")
	assert_eq "$status" "$1" "status after $OUT"
}

each_step_and_message_is_counted() {
	local name

	serve "$PEER_NS" "$PEER_ADDR4"
	ctl 0 load storm "$PEER_ADDR4" --connections 20 --parallel 4 --json
	has closed 20
	for name in address route queue_pair connect disconnect; do has steps "$name" count 20; done
	for name in "req sent" "rep received" "rtu sent" "drep received"; do
		assert_range "$(value messages "${name% *}" "${name#* }")" 20 320 "$name"
	done
	has messages dreq sent $((20 + $(value messages dreq retries)))
	wait_for 60 served 20
	OUT=$(<"$SERVED")
	has messages dreq received $((20 + $(value messages dreq duplicates)))
	ctl 0 load storm "$PEER_ADDR4" --connections 20 --paced --json
	has closed 20
}

a_cut_link_shows_as_retries_and_giving_up() {
	serve "$PEER_NS" "$PEER_ADDR4"
	ctl 0 set --timeout-code 18 --retries 1
	defer cmxctl set --timeout-code 20 --retries 15
	hold "$PEER_ADDR4" --connections 3
	link_cut
	defer link_restore
	release 5
	has gave_up 3
	has messages dreq retries 3
}

the_server_listens_only_where_told() {
	assert_eq "$(rdma resource show cm_id | grep -c LISTEN || true)" 0 "listeners"
	ctl 2 load serve 0.0.0.0
	ctl 3 load serve 192.0.2.1
	serve "" "$ADDR4" --connections 2
	ctl 1 load serve "$ADDR4"
	says "is in use"
	ctl 5 load storm "$ADDR6" --connections 1
	says "the peer refused"
	ctl 5 load storm "$ADDR4" --connections 3 --json
	has connected 2
	says "the server is full"
}

a_killed_run_leaves_nothing() {
	resources_mark
	serve "" "$ADDR4"
	hold "$ADDR4" --connections 5
	qps_are 10
	not rmmod rdma_load
	stop "$STORM" KILL
	wait_for 60 qps_are 0
	stop "$SERVER" KILL
	resources_check
}

a_device_can_go_under_a_run() {
	rig_loop
	serve "" "$ADDR4"
	hold "$ADDR4" --connections 5
	timeout $((60 * PATIENCE)) rdma link delete "$RDMA_DEV"
	release 1
	says "was removed"
}

a_bad_order_is_refused_by_name() {
	not tee /dev/rdma_load <<<"storm address=192.0.2.1:1 connections=0"
	klog_has "order refused: connections: the value is out of range"
	assert_eq "$(head -n 1 /dev/rdma_load)" "phase idle"
	assert_eq "$(stat -c %a /dev/rdma_load)" 600
}

run_tests each_step_and_message_is_counted \
	a_cut_link_shows_as_retries_and_giving_up the_server_listens_only_where_told \
	a_killed_run_leaves_nothing a_device_can_go_under_a_run a_bad_order_is_refused_by_name
