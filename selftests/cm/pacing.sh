#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# `pacing auto` times the resends of unmodified programs, as seen on the wire.
#
# With timeout code 28 the kernel waits 17 minutes for each answer. Any resend that a
# case sees under it is pacing's, however slow the machine is.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/cm.sh"

# More than the 128 requests that a port lets wait for an answer.
CROWD=140

setup() {
	need_command tc
	rig_pair rxe
	neighbours_fix
	link_prepare
	OTHER_PEER=${PEER_ADDR4%.*}.3
	address_add "$OTHER_PEER" in_peer
	# The kernel can overlook a quick ARP reply, and then resolves the address at its timeout.
	PEER_ADDR4=$OTHER_PEER neighbours_fix
}

# listen: on every address of the peer. Sets SERVER.
listen() {
	cm_peer_start "$TMP/server" in_peer listen 0.0.0.0 1
	SERVER=$!
}

# connect [COUNT]: sends the requests. Sets CLIENT.
connect() {
	cm_peer_start "$TMP/client" -n "${1:-1}" connect "$PEER_ADDR4" 1
	CLIENT=$!
}

# both_see COUNT EVENT
both_see() {
	local log

	for log in "$TMP"/{client,server}; do
		wait_for 120 has_lines "$log" "$@" || fail "the ${log##*/} saw: $(sort "$log" | uniq -c)"
	done
}

close_all() { kill -USR1 "$CLIENT"; }
now_ms() { echo $((${EPOCHREALTIME/./} / 1000)); }

# fewest_tries NAME=VALUE...: how often the least repeated of such messages was sent.
fewest_tries() { wire id "$@" | sort | uniq -c | sort -n | awk 'NR == 1 { print $1 }'; }

# throttle QDISC...: only on the way to the peer. The root qdisc hides its drops from rxe.
throttle() {
	tc qdisc add dev "$NETDEV" parent 1: "$@"
	defer unthrottle
}

# What is still queued is lost.
unthrottle() { tc qdisc delete dev "$NETDEV" parent 1: 2>/dev/null || true; }

a_lost_request_is_sent_again_early() {
	load_module rdma_cmx cm_response_timeout=28 max_cm_retries=1
	write_file "$KNOBS/pacing" auto
	listen
	deafen in_peer
	sniff
	connect
	wait_for 60 wire_has 2 type=REQ
	hear
	both_see 1 ESTABLISHED
	assert_eq "$(wire_distinct type=REQ)" 1 connections
	assert_wire "timeout retries" "28 1" type=REQ
	assert_file "$STATISTICS/messages_paced" 1
}

a_connect_lasts_as_long_as_the_timers_say() {
	local first

	load_module rdma_cmx cm_response_timeout=20 max_cm_retries=0
	write_file "$KNOBS/pacing" auto
	deafen in_peer
	sniff
	connect
	wait_for 120 has_lines "$TMP/client" 1 UNREACHABLE
	read -r first < <(wire ms type=REQ)
	# A timer that is set while ticks are late fires a little early.
	assert_range $(($(now_ms) - first)) $(($(<"$KNOBS/give_up_ms") * 9 / 10)) 1000000 \
		"milliseconds until it gave up"
	# The timers alone send one, and waits that double leave room for few.
	assert_range "$(wire_count type=REQ)" 2 4 requests
}

# close_crowd_in_outage PARAMETER...: connections that are older than the module, with these timers.
close_crowd_in_outage() {
	load_module rdma_cmx "$@"
	listen
	connect "$CROWD"
	both_see "$CROWD" ESTABLISHED
	unload_module rdma_cmx

	load_module rdma_cmx
	write_file "$KNOBS/pacing" auto
	drop_arriving "match ip dst $PEER_ADDR4 match ip dport 4791 0xffff" in_peer
	sniff
	CLOSED_MS=$(now_ms)
	close_all
	wait_for 60 statistic_reaches messages_paced "$CROWD"
}

# Each visit costs every DREQ two tries, and the timers give only four.
disconnects_make_way_and_still_outlast_an_outage() {
	local visit

	close_crowd_in_outage cm_response_timeout=28 max_cm_retries=3
	for visit in 1 2 3; do
		assert_match "$(timeout $((25 * PATIENCE)) cm_peer visit "$OTHER_PEER" 1)" DISCONNECTED \
			"visit $visit to another peer"
	done
	assert_eq "$(count_lines "$TMP/client" DISCONNECTED)" 0 "disconnects that gave up"
	hear
	wait_for 120 has_lines "$TMP/server" $((CROWD + 3)) DISCONNECTED
}

# The timers give 3 tries. The crowd must connect within them too, on a slow kernel as well.
a_dead_peer_is_left_after_the_deadline() {
	local code=17 try_ms=1024

	((PATIENCE == 1)) || code=21 try_ms=8704
	close_crowd_in_outage "cm_response_timeout=$code" max_cm_retries=2
	wait_for 120 has_lines "$TMP/client" "$CROWD" DISCONNECTED
	assert_eq "$(wire "id ms" type=DREQ | awk -v deadline=$((CLOSED_MS + 3 * try_ms)) \
		'$2 >= deadline && !seen[$1]++' | wc -l)" "$CROWD" "DREQs with a try after the deadline"
	# The kernel alone would have gone on through the spare tries.
	assert_range "$(fewest_tries type=DREQ)" 4 20 "tries of a disconnect"
}

# The peer has been quick, and then gets 30 packets a second, through a queue of 32.
a_slow_peer_gets_every_disconnect() {
	load_module rdma_cmx
	write_file "$KNOBS/pacing" auto
	listen
	connect "$CROWD"
	both_see "$CROWD" ESTABLISHED
	throttle tbf rate 80kbit burst 1k limit 10k
	close_all
	# A program that has given up on the peer exits, and sends nothing more.
	both_see "$CROWD" DISCONNECTED
	assert_file "$STATISTICS/messages_paced" $((2 * CROWD))
	assert_match "$(tc -s qdisc show dev "$NETDEV")" "dropped [1-9]" "the link's counts"
}

# The peer's CM answers a repeated request with an MRA while its program is stopped.
a_peer_that_asks_for_time_gets_it() {
	local requests

	load_module rdma_cmx cm_response_timeout=18 max_cm_retries=2
	write_file "$KNOBS/pacing" auto
	listen
	kill -STOP "$SERVER"
	defer kill -CONT "$SERVER"
	sniff
	connect
	wait_for 60 wire_has 1 type=MRA
	requests=$(wire_count type=REQ)
	sleep $(($(<"$KNOBS/give_up_ms") / 1000 + 1))
	# One more may have crossed the answer.
	assert_range "$(wire_count type=REQ)" 2 $((requests + 1)) requests
	kill -CONT "$SERVER"
	both_see 1 ESTABLISHED
}

# only_paced PORT OTHER_PORT: the other request is the older.
only_paced() {
	spawn cm_peer connect "$PEER_ADDR4" "$2" >/dev/null
	wait_for 60 wire_has 1 type=REQ "port=$2"
	spawn cm_peer connect "$PEER_ADDR4" "$1" >/dev/null
	wait_for 60 wire_has 2 type=REQ "port=$1"
}

a_rule_overrides_the_host() {
	load_module rdma_cmx cm_response_timeout=28
	deafen in_peer
	sniff
	rule_add paced port=1 pacing=auto enable=1
	only_paced 1 2
	write_file "$KNOBS/pacing" auto
	rule_add unpaced port=4 pacing=off enable=1
	only_paced 3 4
	assert_sent 1 type=REQ port=2
	assert_sent 1 type=REQ port=4
	assert_file "$STATISTICS/messages_paced" 2
}

pacing_off() { write_file "$KNOBS/pacing" off; }
unloading() { unload_module rdma_cmx; }

# The record keeps the hooks that pacing has used.
pacing_off_beside_the_record() {
	write_file "$KNOBS/record" 1
	pacing_off
}

# Requests that queue on the link are held. These are then lost.
nothing_stays_held_after() {
	# No connect may give up while the hooks are removed, which a slow kernel takes long over.
	load_module rdma_cmx cm_response_timeout=$((PATIENCE > 1 ? 21 : 18))
	write_file "$KNOBS/pacing" auto
	listen
	throttle netem rate $((20 / PATIENCE + 1))kbit
	sniff
	connect 120
	wait_for 60 statistic_reaches messages_held 20
	$1
	unthrottle
	both_see 120 ESTABLISHED
	close_all
	both_see 120 DISCONNECTED
}

# Visits the peer in rounds, until told to end.
storm() {
	until [[ -e $TMP/end ]]; do
		cm_peer -n 20 visit "$PEER_ADDR4" 1 || return
	done
}

# The storm gets on between the steps, so each meets connections in every state.
step() {
	local visits
	visits=$(count_lines "$TMP/client" ESTABLISHED)
	"$@"
	wait_for 120 has_lines "$TMP/client" $((visits + 1)) ESTABLISHED
}

switching_in_a_storm_loses_no_connection() {
	local storm setting visits

	# The timers travel with each request, and a rule would keep the module loaded.
	load_module rdma_cmx cm_response_timeout=16
	listen
	throttle netem loss 3% delay 50ms 40ms
	: >"$TMP/client"
	storm >>"$TMP/client" &
	storm=$!
	defer wait "$storm"
	defer touch "$TMP/end"

	for setting in pacing=auto record=1 ack_timeout=18 pacing=off tos=104 record=0 \
		pacing=auto record=1; do
		step write_file "$KNOBS/${setting%=*}" "${setting#*=}"
	done
	statistic_reaches messages_paced 1
	statistic_reaches queue_pairs_tuned 1
	statistic_reaches record_entries 1
	step unload_module rdma_cmx
	assert_eq "$(hooked)" "" hooks

	touch "$TMP/end"
	wait_for 120 test ! -e "/proc/$storm"
	visits=$((20 * $(count_lines "$TMP/client" ready)))
	log "$visits connections"
	assert_eq "$(count_lines "$TMP/client" ESTABLISHED)" "$visits" "connections made"
	both_see "$visits" DISCONNECTED
}

run_tests a_lost_request_is_sent_again_early a_connect_lasts_as_long_as_the_timers_say \
	disconnects_make_way_and_still_outlast_an_outage a_dead_peer_is_left_after_the_deadline \
	a_slow_peer_gets_every_disconnect \
	a_peer_that_asks_for_time_gets_it a_rule_overrides_the_host \
	"nothing_stays_held_after "{pacing_off,pacing_off_beside_the_record,unloading} \
	switching_in_a_storm_loses_no_connection
