#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The target listens wherever addresses are, as they and their adapters come and
# go, and never costs other programs an adapter.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"

LISTEN_ON=$SRPT_PARAMETERS/listen_on

# Without rdma_restrict_node_type, a wildcard covers iWARP too. Reading kallsyms is slow.
has_an_id_for_each_address() {
	kernel_before 7.0 || return 0
	need_modules rdma_cm && grep -qw rdma_restrict_node_type /proc/kallsyms
}

ID_FOR_EACH=yes
has_an_id_for_each_address || ID_FOR_EACH=''

setup() {
	target_load srpt_rs
	backstore_block disk 4
}

# listens_on ADDRESS DEVICE
listens_on() {
	[[ $ID_FOR_EACH ]] || set -- 0.0.0.0 "$2"
	rdma resource show cm_id link "$2" | grep LISTEN | tr -d "[]" |
		grep -qF "src-addr $1:$SRP_PORT"
}

# strict_siw PARAMETER
strict_siw() {
	rig_names siw
	load_module strict_adapter "device=$RDMA_DEV" "$1"
	rig_loop siw
}

takes_a_login() {
	srp_login "$@"
	srp_logout
	wait_for 30 channels_are 0
}

an_adapter_without_ipv6_stays_in_the_cm() {
	strict_siw no_ipv6=1
	target_export
	wait_for 30 listens_on "$ADDR4" "$RDMA_DEV"
	takes_a_login
}

listen_on_port() { put "$SRPT/discovery_auth/rdma_cm_port" "$1"; }

a_wildcard_does_without_ipv6() {
	listen_on_port 0
	# IPv6 comes back only with a new listener.
	defer listen_on_port "$SRP_PORT"
	defer listen_on_port 0
	strict_siw no_ipv6=1
	target_export
	listen_on_port "$SRP_PORT"
	takes_a_login
}

an_address_may_come_after_the_listener() {
	strict_siw ignores_new_addresses=1
	target_export
	ip address flush dev "$NETDEV"
	listen_on_port 0
	listen_on_port "$SRP_PORT"
	ip address add "$ADDR4/24" dev "$NETDEV"
	wait_for 30 listens_on "$ADDR4" "$RDMA_DEV"
	takes_a_login
}

a_taken_tcp_port_costs_no_adapter() {
	local holder

	spawn busybox nc -l -p "$SRP_PORT" -e true
	holder=$!
	wait_for 30 eval "ss -Htl sport $SRP_PORT | grep -q ."
	rig_loop siw
	target_export
	wait_for 30 klog_has "cannot listen on $ADDR4:$SRP_PORT"
	stop "$holder"
	wait_for 30 listens_on "$ADDR4" "$RDMA_DEV"
	takes_a_login
}

follows_an_address_to_another_port() {
	local first first_netdev moving

	rig_loop siw
	first=$RDMA_DEV first_netdev=$NETDEV moving=$ADDR4
	rig_loop siw
	target_export
	wait_for 30 listens_on "$moving" "$first"
	ip address delete "$moving/24" dev "$first_netdev"
	[[ ! $ID_FOR_EACH ]] || wait_for 30 not listens_on "$moving" "$first" 2>/dev/null
	ip address add "$moving/24" dev "$NETDEV"
	wait_for 30 listens_on "$moving" "$RDMA_DEV"
	takes_a_login "address=$moving"
}

# can_be_restricted rxe|siw
can_be_restricted() {
	local value

	rig_loop "$1"
	target_export
	[[ $1 == rxe ]] || wait_for 30 listens_on "${ADDR6/:0::/::}" "$RDMA_DEV"
	defer put "$LISTEN_ON" any
	for value in "$RDMA_DEV" "other,$NETDEV" "203.0.113.1, ${ADDR4%.*}.0/24"; do
		put "$LISTEN_ON" "$value"
		takes_a_login
	done
	assert_eq "$(<"$LISTEN_ON")" "203.0.113.1,${ADDR4%.*}.0/24"
	srp_refused "address=$ADDR6"
	klog_has "refused: it came to .* which listen_on does not name"
	put "$LISTEN_ON" other
	srp_refused

	for value in "" 192.0.2.256 192.0.2.0/33 fe80::1::2 "a,,b"; do
		not put "$LISTEN_ON" "$value" 2>/dev/null
	done
	assert_eq "$(<"$LISTEN_ON")" other
}

# A key is good on every queue pair of its protection domain.
iwarp_channels_share_no_keys() {
	rig_loop siw
	target_export
	acl_add "$(initiator_id 1)"
	wait_for 30 listens_on "$ADDR4" "$RDMA_DEV"
	srp_login
	srp_login initiator=1
	copy_verify "$DISK" 65536 "$BACKING"
	assert_eq "$(rdma resource show pd dev "$RDMA_DEV" | grep srpt_rs | grep -cv 'users 0 ')" 2 \
		"protection domains in use"
}

fussy=(an_adapter_without_ipv6_stays_in_the_cm an_address_may_come_after_the_listener
	a_taken_tcp_port_costs_no_adapter)
[[ $ID_FOR_EACH ]] || fussy=(a_wildcard_does_without_ipv6)

run_tests "${fussy[@]}" follows_an_address_to_another_port \
	"can_be_restricted rxe" "can_be_restricted siw" iwarp_channels_share_no_keys
