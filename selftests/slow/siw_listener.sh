#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Shows, with none of our modules loaded, what plain TCP connections do to a siw listener.
# It fails, and can kill the guest, unless siw has patches/siw/. Not part of `make test`.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"

PORT=7471
TRACE=/sys/kernel/tracing/instances/siw_listener

listening() { [[ $(ss -Hltn "sport = $PORT") ]]; }
all_closed() { [[ ! $(ss -Htn state established state close-wait "sport = $PORT") ]]; }

setup() {
	not module_loaded rdma_cmx
	rig_loop siw
}

server_start() {
	spawn rping -s -a "$ADDR4" -p "$PORT" -C 1 >/dev/null
	wait_for 30 listening
}

client_is_served() { timeout $((30 * PATIENCE)) rping -c -a "$ADDR4" -p "$PORT" -C 1 -V; }

connections_close_at_once() {
	local i

	server_start
	for ((i = 0; i < 200; i++)); do
		: <>"/dev/tcp/$ADDR4/$PORT" || break
	done
	listening || fail "the listener is gone after $i connections"
	wait_for 3 all_closed || fail "never accepted: $(ss -Htan "sport = $PORT")"
	client_is_served
}

# kmemleak does not report the lost endpoints, so count them.
endpoints_trace() {
	mkdir "$TRACE"
	defer rmdir "$TRACE"
	echo 0 >"$TRACE/options/hash-ptr"
	echo 'call_site.function == siw_cep_alloc' >"$TRACE/events/kmem/kmalloc/filter"
	echo 'ptr != 0' >"$TRACE/events/kmem/kfree/filter"
	echo kmem:kmalloc kmem:kfree >"$TRACE/set_event"
}

# endpoints_are "ALLOCATED LEFT"
endpoints_are() {
	ENDPOINTS=$(awk 'match($0, /ptr=[0-9a-f]+/) { ptr = substr($0, RSTART, RLENGTH) }
		/ kmalloc: / { all++; left++; live[ptr] }
		/ kfree: / && ptr in live { left--; delete live[ptr] }
		END { print all + 0, left + 0 }' "$TRACE/trace")
	[[ $ENDPOINTS == "$1" ]]
}

# One is closed by its peer, and the other by siw's timer.
connections_stay_silent() {
	local early late

	server_start
	endpoints_trace
	exec {early}<>"/dev/tcp/$ADDR4/$PORT" {late}<>"/dev/tcp/$ADDR4/$PORT"
	sleep 1
	exec {early}>&-
	wait_for 30 all_closed
	exec {late}>&-
	wait_for 3 endpoints_are '2 0' || fail "endpoints allocated, and left: $ENDPOINTS"
	client_is_served
}

run_tests connections_close_at_once connections_stay_silent
