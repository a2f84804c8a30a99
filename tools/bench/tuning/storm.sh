#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Hosts connect to one server with rdma_load. Then the link to the server is
# slowed down, and all of them close at once.
. "$(dirname "$0")/common.sh"
. "$(dirname "$0")/hosts.sh"

setup() {
	load_module rdma_load
	add_hosts
}

# storm NAME HOSTS CONNECTIONS RATE QUEUE TIMERS PACE
#
# QUEUE is a number of packets or "deep". TIMERS is "TIMEOUT,RETRIES" or "plan".
# PACE is "unpaced", or "paced" for the pace that `cmxctl plan` recommends.
storm() {
	local hosts=$2 connections=$3 rate=$4 queue=$5 timers=$6 pace=$7
	local plan=(plan --json --hosts "$hosts" --connections "$connections" --packet-rate "$rate")
	local options=(--json --hold --connections "$connections" --parallel 16)
	local host clients=() go each patience status

	results "storm/$1"
	[[ $queue == deep ]] || plan+=(--queue "$queue")
	ctl 0 "${plan[@]}"
	if [[ $timers == plan ]]; then
		timers=$(value recommended cm_response_timeout),$(value recommended max_cm_retries)
	fi
	plan+=(--timeout-code "${timers%,*}" --retries "${timers#*,}")
	ctl 0 "${plan[@]}"
	each=$(value recommended_paced disconnect_rate)
	patience=$(value recommended_paced disconnect_timeout_ms)
	if [[ $pace == paced ]]; then
		plan+=(--disconnect-rate "$each" --disconnect-timeout "${patience}ms")
		options+=(--paced)
	fi
	cmxctl "${plan[@]}" >"$RESULTS/plan.json"
	echo "{\"hosts\": $hosts, \"rate\": $rate, \"queue\": \"$queue\"}" >"$RESULTS/path.json"
	# The namespaces share one kernel, and so one pacer.
	ctl 0 set --timeout-code "${timers%,*}" --retries "${timers#*,}" \
		--disconnect-rate $((hosts * each)) --disconnect-timeout "${patience}ms"

	serve storm100 "$SERVER_ADDRESS"
	mkfifo "$TMP/$1"
	exec {go}<>"$TMP/$1"
	for ((host = 1; host <= hosts; host++)); do
		on "$host" cmxctl load storm "$SERVER_ADDRESS" "${options[@]}" <"$TMP/$1" {go}>&- \
			>"$RESULTS/client$host.json" 2>"$TMP/client$host" &
		clients+=($!)
		until grep -q Holding "$TMP/client$host"; do
			kill -0 $! || fail "$(<"$TMP/client$host")"
			sleep 1
		done
	done

	slow_link "$rate" "$queue"
	# The end of their input starts all clients together.
	exec {go}>&-
	for host in "${clients[@]}"; do
		wait "$host" && status=0 || status=$?
		assert_match "$status" '^[05]$' "a client's status"
	done
	until link_idle; do sleep 3; done
	tc -s -j qdisc show dev port100 >"$RESULTS/link.json"
	sleep 4
	cp "$SERVED" "$RESULTS/server.json"
}

run1() { storm 1-short-timeout 4 500 200 deep 16,15 unpaced; }
run2() { storm 2-plan 4 500 200 deep plan unpaced; }
run3() { storm 3-short-timeout-paced 4 500 200 deep 16,15 paced; }
run4() { storm 4-few-retries 2 200 50 deep 18,1 unpaced; }
run5() { storm 5-dropping-path 3 200 100 200 18,15 unpaced; }

run_tests run{1..5}
