#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# cmxctl connections, with and without the module.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/cm.sh"
. "$(dirname "$0")/../lib/connections.sh"

setup() {
	need_command cmxctl jq setpriv
	rig_pair rxe
}

are_listed_without_the_module() {
	local near="connect established $ADDR4 $PEER_ADDR4 $PORT $RDMA_DEV"
	local far="accept established $PEER_ADDR4 $ADDR4 $PORT $PEER_RDMA_DEV"

	not module_loaded rdma_cmx
	programs_connect "$PEER_ADDR4" 1
	assert_listed "$far cm_peer $SERVER null null, $near cm_peer $CLIENT null null" \
		"side state local peer port device program pid ack_timeout outdated"
	assert_match "$(rdma resource show qp link "$RDMA_DEV/1")" \
		"lqpn $(listed qpn --device "$RDMA_DEV") [^"$'\n'"]* pid $CLIENT " "the QP"
	assert_match "$(cmxctl_as_nobody connections --device "$RDMA_DEV" 2>&1)" \
		"cm_peer\[$CLIENT\] +connect +$PEER_ADDR4 +$PORT .*no settings are shown" table
	fails_with 3 "not loaded" cmxctl connections --outdated
}

ipv6_addresses_are_shown() {
	rig_loop rxe
	programs_connect "$ADDR6" 1
	assert_listed "accept $ADDR6 $ADDR6 $PORT, connect $ADDR6 $ADDR6 $PORT" \
		"side local peer port"
}

options_choose_among_them() {
	programs_connect "$PEER_ADDR4" 2
	assert_listed "connect, connect" side --peer "192.0.2.0/24, $PEER_ADDR4" --port 7000-7002
	assert_listed "accept, accept" side --program " CM-Peer" --device "$PEER_RDMA_DEV"
	assert_listed "accept, accept" side --id "$(ids_of accept)"
	assert_listed "" side --port $((PORT + 1))
	assert_listed "" side --program rping
	fails_with 3 "no RDMA device is called $NETDEV" cmxctl connections --device "$NETDEV"
}

# doctor_says: its findings about connections.
doctor_says() {
	{ cmxctl doctor --json 2>/dev/null || true; } |
		jq -r '.findings[] | select(.check == "connections") | .message'
}

older_ones_show_what_they_have() {
	programs_connect "$PEER_ADDR4" 1 -a 12 -t 104
	load_module rdma_cmx
	assert_listed "accept $(stat -Lc %i "/run/netns/$PEER_NS"), connect null" "side netns"
	assert_listed "12 7 7 0 104 4096 null false" \
		"ack_timeout retry_count rnr_retry min_rnr_timer tos path_mtu rule outdated" \
		--device "$RDMA_DEV"
	assert_eq "$(doctor_says)" "" "the doctor's findings"

	rule_add "a b" destination="$PEER_ADDR4" ack_timeout=14 enable=1
	assert_listed "connect 12 a b" "side ack_timeout rule" --outdated
	assert_match "$(cmxctl connections --outdated)" \
		" 4096 +16.8 ms +7 +104 +a b \(outdated\)$" row
	assert_match "$(doctor_says)" \
		"\"a b\" have not reached 1 connection: 1 of cm_peer with $PEER_ADDR4 port $PORT"
	assert_file "$RULES/a b/hits" 0

	cm_peer_start "$TMP/newer" connect "$PEER_ADDR4" "$PORT"
	wait_for 60 has_lines "$TMP/newer" 1 ESTABLISHED
	assert_listed "12 true, 14 false" "ack_timeout outdated" --device "$RDMA_DEV"
	set_knob retry_count 3
	assert_listed "accept, accept, connect, connect" side --outdated
}

an_older_kernel_says_that_it_cannot_tell() {
	programs_connect "$PEER_ADDR4" 1
	load_module rdma_cmx
	assert_listed "accept $(stat -Lc %i "/run/netns/$PEER_NS"), connect null" "side netns"
	assert_match "$(cmxctl connections 2>&1)" "no settings are shown: .* Linux 7.2" table
	assert_listed "" side --outdated

	rule_add "a b" destination="$PEER_ADDR4" ack_timeout=14 enable=1
	assert_listed "established null null a b null" "state ack_timeout path_mtu rule outdated" \
		--device "$RDMA_DEV"
	fails_with 3 "cannot tell which connections are outdated" cmxctl connections --outdated
	fails_with 3 "cannot tell which connections are outdated" cmxctl disconnect --outdated
	assert_eq "$(doctor_says)" "" "the doctor's findings"
}

one_that_waits_for_its_peer_is_connecting() {
	load_module rdma_cmx
	set_knob ack_timeout 14
	deafen in_peer
	cm_peer_start "$TMP/client" connect "$PEER_ADDR4" "$PORT"
	assert_listed "connect connecting null null" "side state ack_timeout outdated"
}

iwarp_has_no_timers_to_outdate() {
	rig_loop siw
	programs_connect "$ADDR4" 1
	load_module rdma_cmx
	rule_add all port="$PORT" ack_timeout=14 enable=1
	assert_listed "accept established all null false, connect established all null false" \
		"side state rule ack_timeout outdated"
}

# asks TEXT
asks() { printf %b "$1" >/dev/rdma_cmx; }

the_device_refuses_bad_requests() {
	local text

	load_module rdma_cmx
	for text in '\n' 'show' 'show 0 0 0' 'show 0 0 0 both' 'show 0 0 -1 accept' \
		'show 0 4294967296 0 accept' 'close 0 0 0 accept' 'show 0 0 0 accept 0' '\xff\0'; do
		fails_with 1 "Invalid argument" asks "$text"
	done
	fails_with 1 "too long" asks "show $(printf %070d 0) 0 0 accept"
	fails_with 1 "No such device" asks ' SHOW  4294967295 0 0 Accept\r\n'
	text=$(rdma -j dev show "$RDMA_DEV" | jq '.[0].ifindex')
	fails_with 1 "No such file" asks "disconnect $text 4294967295 1 connect"
}

settings=older_ones_show_what_they_have
can_query_qps || settings=an_older_kernel_says_that_it_cannot_tell

run_tests are_listed_without_the_module ipv6_addresses_are_shown options_choose_among_them \
	"$settings" one_that_waits_for_its_peer_is_connecting \
	iwarp_has_no_timers_to_outdate the_device_refuses_bad_requests
