#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Hosts, each a network namespace with an rxe device, connect to one server
# through a bridge. Then the bridge's port to the server is slowed down, and all
# of them close at once.
. "$(dirname "$0")/common.sh"

# Ethernet, IPv4, UDP, two transport headers, the MAD and its checksum.
PACKET_BYTES=$((14 + 20 + 8 + 12 + 8 + 256 + 4))
SERVER_ADDRESS=198.18.0.100

on() { nsenter --net="/run/netns/storm$1" "${@:2}"; }
mac() { printf '02:00:00:00:00:%02x' "$1"; }

add_host() {
	ip netns add "storm$1"
	defer ip netns delete "storm$1"
	ip link add "port$1" type veth peer name "eth$1" address "$(mac "$1")" netns "storm$1"
	defer ip link delete "port$1"
	ip link set "port$1" addrgenmode none master switch up
	on "$1" ip -batch - <<-EOF
		link set eth$1 addrgenmode none
		address add 198.18.0.$1/24 dev eth$1
		link set eth$1 up
	EOF
	defer rdma_del "rxe$1"
	on "$1" rdma link add "rxe$1" type rxe netdev "eth$1"
	wait_for 30 rdma_active "rxe$1"
}

# Keeps ARP out of the slow queue.
pin() { on "$1" ip neighbour replace "198.18.0.$2" lladdr "$(mac "$2")" dev "eth$1"; }

setup() {
	local host

	modprobe rdma_rxe
	load_module rdma_load
	ip link add switch type bridge
	defer ip link delete switch
	ip link set switch addrgenmode none up
	add_host 100
	for host in {1..4}; do
		add_host "$host"
		pin "$host" 100
		pin 100 "$host"
	done
}

link_idle() { tc -s qdisc show dev port100 | grep -q 'backlog 0b 0p'; }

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

	tc qdisc add dev port100 root netem rate $((rate * PACKET_BYTES * 8))bit \
		limit "${queue/deep/1000000}"
	defer tc qdisc delete dev port100 root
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
