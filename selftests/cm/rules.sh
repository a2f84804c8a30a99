#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Rules choose the timers of unmodified programs, as seen on the wire.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/cm.sh"

setup() {
	need_command rping ucmatose udaddy
	rig_silent rxe
	# The RDMA CM solicits a neighbour from a link-local address, and the rig has none.
	ip neighbour replace "$PEER_ADDR6" lladdr 02:00:00:00:00:02 dev "$NETDEV"
}

three_programs_get_three_retry_counts() {
	local pids=()

	load_module rdma_cmx cm_response_timeout=8 max_cm_retries=1
	rule_add by_port port=1 max_cm_retries=2 enable=1
	rule_add by_address "destination=${PEER_ADDR6^^}/64" max_cm_retries=3 enable=1
	rule_add datagram port=7174 "destination=::ffff:$PEER_ADDR4" max_cm_retries=0 enable=1
	sniff
	timeout $((60 * PATIENCE)) ucmatose -s "$PEER_ADDR4" -p 1 &>/dev/null &
	pids+=($!)
	timeout $((60 * PATIENCE)) rping -c -a "$PEER_ADDR6" -p 2 &>/dev/null &
	pids+=($!)
	timeout $((60 * PATIENCE)) rping -c -a "$PEER_ADDR4" -p 3 &>/dev/null &
	pids+=($!)
	timeout $((60 * PATIENCE)) udaddy -s "$PEER_ADDR4" &>/dev/null &
	wait "${pids[@]}" $! || true

	assert_sent 3 type=REQ port=1
	assert_sent 4 type=REQ port=2
	assert_sent 2 type=REQ port=3
	assert_sent 1 type=SIDR_REQ port=7174
	assert_wire timeout 8 type=REQ
	assert_eq "$(cat "$RULES"/{by_port,by_address,datagram}/hits | xargs)" "1 1 1" hits
	assert_file "$STATISTICS/requests_tuned" 4
}

# next_request_has "TIMEOUT RETRIES" [PORT [ADDRESS]]: by default 1, of PEER_ADDR4.
next_request_has() {
	: >"$WIRE"
	cm_peer_start "$TMP/client" connect "${3:-$PEER_ADDR4}" "${2:-1}"
	assert_wire "timeout retries" "$1" type=REQ
	stop $!
}

the_most_specific_rule_wins() {
	load_module rdma_cmx cm_response_timeout=25
	sniff
	rule_add other_device device=absent0 "destination=$PEER_ADDR4" max_cm_retries=9 enable=1
	rule_add not_enabled "destination=$PEER_ADDR4" max_cm_retries=9
	rule_add device "device=$RDMA_DEV" cm_response_timeout=26 max_cm_retries=1 enable=1
	next_request_has "26 1"
	rule_add port port=1 cm_response_timeout=host max_cm_retries=2 enable=1
	next_request_has "25 2"
	rule_add b_subnet "destination=$ADDR4/24" max_cm_retries=3 enable=1
	rule_add a_subnet "destination=$ADDR4/24" max_cm_retries=4 enable=1
	rule_add c_subnet "destination=$ADDR4/24" max_cm_retries=5 enable=1
	next_request_has "25 4"
	assert_eq "$(cat "$RULES"/{other_device,device,port,{a,b}_subnet}/hits | xargs)" "0 1 2 1 0" hits
	rule_add d_subnet "device=$RDMA_DEV" "destination=$ADDR4/24" max_cm_retries=6 enable=1
	next_request_has "25 6"
}

rules_add_up() {
	load_module rdma_cmx cm_response_timeout=25
	sniff
	rule_add storage port=1-3 cm_response_timeout=27 max_cm_retries=2 enable=1
	rule_add far "destination=$ADDR4/24" cm_response_timeout=26 enable=1
	next_request_has "26 2" 3
	next_request_has "26 15" 4
	rule_add narrow port=2 max_cm_retries=1 enable=1
	next_request_has "26 1" 2
	rule_edit far max_cm_retries=host enable=1
	next_request_has "26 15" 2
	rule_edit far enable=0
	next_request_has "27 1" 2
	assert_eq "$(cat "$RULES"/{far,narrow,storage}/hits | xargs)" "4 2 2" hits
}

a_rule_can_list_ports_and_prefixes() {
	load_module rdma_cmx cm_response_timeout=25
	sniff
	rule_add list port=1,3 "destination=192.0.2.0/24,$PEER_ADDR6,$ADDR4/16" max_cm_retries=1 enable=1
	next_request_has "25 1" 1
	next_request_has "25 15" 2
	# Of its prefixes, only the one that matches counts for its rank.
	rule_add between "destination=$ADDR4/24,$ADDR6/64" max_cm_retries=2 enable=1
	next_request_has "25 2" 3
	next_request_has "25 1" 3 "$PEER_ADDR6"
	assert_file "$RULES/list/hits" 2
}

a_rule_can_name_a_netdev() {
	load_module rdma_cmx cm_response_timeout=25
	sniff
	rule_add elsewhere device=lo port=1 max_cm_retries=9 enable=1
	rule_add netdev "device=$NETDEV" max_cm_retries=1 enable=1
	assert_file "$RULES/elsewhere/adapter" ""
	assert_file "$RULES/netdev/adapter" "$RDMA_DEV"
	next_request_has "25 1"
}

a_rule_can_list_devices() {
	load_module rdma_cmx cm_response_timeout=25
	sniff
	rule_add r "device=absent0, $RDMA_DEV" max_cm_retries=1 enable=1
	assert_file "$RULES/r/device" "absent0,$RDMA_DEV"
	assert_file "$RULES/r/adapter" "$RDMA_DEV"
	next_request_has "25 1"
}

# hits_of RULE CMD...: how often RULE is hit by a connect, which CMD starts and which fails at once.
hits_of() {
	local before
	before=$(<"$RULES/$1/hits")
	"${@:2}" >/dev/null || true
	echo $(($(<"$RULES/$1/hits") - before))
}

is_hit() { [[ $(hits_of "$@") == 1 ]]; }

names_are_those_of_the_host() {
	rig_pair rxe
	load_module rdma_cmx cm_response_timeout=8 max_cm_retries=0
	in_peer ip link set "$PEER_NETDEV" name "$NETDEV"
	rule_add r "device=$NETDEV" enable=1
	assert_file "$RULES/r/adapter" "$RDMA_DEV"
	assert_eq "$(hits_of r cm_peer connect "$PEER_ADDR4" 1)" 1 "hits from the host"
	assert_eq "$(hits_of r in_peer cm_peer connect "$ADDR4" 1)" 0 "hits from the namespace"
}

# The address is on a bridge, so only the port's netdev has the name.
a_netdev_can_get_its_name_later() {
	local connect=(cm_peer connect 198.51.100.9 1)

	load_module rdma_cmx cm_response_timeout=8 max_cm_retries=0
	rule_add r device=cmx_late enable=1
	ip link add cmx_bridge type bridge
	defer ip link delete cmx_bridge
	ip link add cmx_early type dummy
	defer ip link delete cmx_early
	ip link set cmx_early master cmx_bridge up
	ip address add 198.51.100.1/24 dev cmx_bridge
	ip link set cmx_bridge up
	ip neighbour replace 198.51.100.9 lladdr 02:00:00:00:00:09 dev cmx_bridge nud permanent
	defer rdma_del cmx_adapter
	rdma_add cmx_adapter rxe cmx_early
	assert_eq "$(hits_of r "${connect[@]}")" 0 "hits under the first name"
	ip link set cmx_early name cmx_late
	wait_for 30 is_hit r "${connect[@]}"
	ip link set cmx_late name cmx_early
	assert_file "$RULES/r/adapter" cmx_adapter
	is_hit r "${connect[@]}"
}

rename_adapter() { rdma dev set "$1" name "$2"; }

a_rule_follows_its_renamed_adapter() {
	load_module rdma_cmx cm_response_timeout=25
	sniff
	rule_add r "device=$RDMA_DEV" max_cm_retries=1 enable=1
	rename_adapter "$RDMA_DEV" cmx_renamed
	defer rename_adapter cmx_renamed "$RDMA_DEV"
	assert_file "$RULES/r/adapter" cmx_renamed
	next_request_has "25 1"
	rule_edit r max_cm_retries=2 enable=1
	next_request_has "25 2"
	rule_edit r device=absent0 enable=1
	next_request_has "25 15"
}

an_adapter_can_get_its_name_later() {
	load_module rdma_cmx cm_response_timeout=25
	sniff
	rule_add r device=cmx_renamed max_cm_retries=1 enable=1
	rename_adapter "$RDMA_DEV" cmx_renamed
	rename_adapter cmx_renamed "$RDMA_DEV"
	next_request_has "25 1"
}

# As at boot: the rule is restored, the adapter appears, and udev renames it at once.
a_rule_can_precede_its_adapter() {
	load_module rdma_cmx cm_response_timeout=25
	rule_add r device=cmx_early max_cm_retries=1 enable=1
	rig_silent rxe
	sniff
	for _ in 1 2; do
		rdma_del "$RDMA_DEV"
		assert_file "$RULES/r/adapter" ""
		rdma_add cmx_early rxe "$NETDEV"
		rename_adapter cmx_early "$RDMA_DEV"
		assert_file "$RULES/r/adapter" "$RDMA_DEV"
		next_request_has "25 1"
	done
	rdma_del "$RDMA_DEV"
	rdma_add "$RDMA_DEV" rxe "$NETDEV"
	next_request_has "25 15"
}

edits_wait_for_enable() {
	load_module rdma_cmx
	sniff
	rule_add r cm_response_timeout=25 max_cm_retries=1 enable=1
	rule_edit r cm_response_timeout=26 max_cm_retries=2
	assert_file "$RULES/r/pending" 1
	next_request_has "25 1"
	rule_edit r enable=1
	assert_file "$RULES/r/pending" 0
	next_request_has "26 2"
	rule_edit r enable=0
	next_request_has "20 15"
}

carried() { wire_has 1 type=REQ "timeout=$1" "retries=$2"; }

# Each pair of values is written together, so any other pair is a torn one.
no_request_sees_half_an_edit() {
	local churner round i

	sniff
	spawn cm_peer churn "$PEER_ADDR4" 1
	churner=$!
	wait_for 60 carried 20 15
	for round in 1 2; do
		load_module rdma_cmx
		for i in 1 2 3; do
			write_file "$KNOBS/cm_timers" "21 1"
			rule_add r cm_response_timeout=23 max_cm_retries=3 enable=1
			rule_edit r cm_response_timeout=24 max_cm_retries=4 enable=1
			((round > 1 || i > 1)) || wait_for 60 carried 24 4
			rule_edit r cm_response_timeout=23 max_cm_retries=3 enable=1
			rule_remove r
			write_file "$KNOBS/cm_timers" "22 2"
		done
		wait_for 60 carried 22 2
		unload_module rdma_cmx
	done
	stop "$churner"
	log "$(wire_count type=REQ) requests"
	wire "timeout retries" type=REQ | not grep -vxE '20 15|2(.) \1'
}

run_tests three_programs_get_three_retry_counts the_most_specific_rule_wins rules_add_up \
	a_rule_can_list_ports_and_prefixes a_rule_can_name_a_netdev a_rule_can_list_devices \
	names_are_those_of_the_host a_netdev_can_get_its_name_later \
	an_adapter_can_get_its_name_later a_rule_follows_its_renamed_adapter \
	a_rule_can_precede_its_adapter edits_wait_for_enable no_request_sees_half_an_edit
