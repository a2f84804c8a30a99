#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The record tells a connection that broke from one that was closed, and says why it broke.
#
# Servers are at this end and clients at the far one. Each case has a port of its own.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/cm.sh"
. "$(dirname "$0")/../lib/srp.sh"
. "$(dirname "$0")/../lib/nvme.sh"
. "$(dirname "$0")/../lib/record.sh"

# An nvme_rdma_cm_req for an admin queue of 32 entries.
ADMIN_QUEUE=0000000020001f00$(printf %048d 0)

# One resend, after 17 ms.
HASTY=(ack_timeout=12 retry_count=1 enable=1)

# Before Linux 7.1, rxe raises no IB_EVENT_QP_ACCESS_ERR.
ACCESS_ERROR=(cause=remote-access certain=true detail=async-event)
! kernel_before 7.1 || ACCESS_ERROR=(cause=queue-pair-failed certain=false detail=qp-state)

setup() {
	need_command tc
	rig_pair rxe
	neighbours_fix
	record_on
}

# client [CM_PEER_OPTION...]: connects, and sets CLIENT.
client() {
	cm_peer_start "$TMP/client" in_peer "$@" connect "$ADDR4" "$PORT"
	CLIENT=$!
	wait_for 60 has_lines "$TMP/client" 1 ESTABLISHED
}

# pair [CM_PEER_OPTION...]: a client, and a server that posts no receive. Sets SERVER too.
pair() {
	cm_peer_start "$TMP/server" listen "$ADDR4" "$PORT"
	SERVER=$!
	client "$@"
	wait_for 60 has_lines "$TMP/server" 1 ESTABLISHED
}

has_ended() { (($(grep -c "side=$1 outcome=closed .* port=$PORT " "$RING/trace" || :) >= $2)); }

# ended connect|accept NAME=VALUE...: the first connection of that side to end did so like this.
ended() {
	wait_for 60 has_ended "$1" 1
	cmxctl events --json --port "$PORT" | as_words >"$ENTRIES"
	grep -m 1 " outcome=closed .* side=$1 " "$ENTRIES" >"$TMP/first"
	[[ $(fields_of "$TMP/first" seq "${@:2}") ]] || fail "not ${*:2}: $(<"$TMP/first")"
}

# ends_are COUNT NAME=VALUE...: in ENTRIES.
ends_are() {
	(($(entry_count "${@:2}") == $1)) || fail "not $*: $(grep outcome=closed "$ENTRIES")"
}

# orderly COUNT: each side has closed that many, and none counts as a failure.
orderly() {
	wait_for 60 has_ended connect "$1"
	wait_for 60 has_ended accept "$1"
	assert_eq "$(cmxctl events --failed --port "$PORT")" "" failures
}

# srp_pair TARGET: ib_srp at the far end is logged in to it.
srp_pair() {
	SRP_PORT=$PORT
	target_load "$1"
	backstore_block disk 8
	tpg_add
	lun_add
	acl_add "$(initiator_id 0 "$PEER_RDMA_DEV")"
	srp_connect "device=$PEER_RDMA_DEV" "netns=$PEER_NS"
	srp_patient
}

# Another process names the client's QP in a REQ, and must not take its place in the record.
# The server is left deaf.
claim_its_qp() {
	local qpn

	qpn=$(cmxctl events --json --port "$PORT" | jq 'select(.side == "connect").qpn')
	deafen
	cm_peer_start "$TMP/claimant" in_peer -q "$qpn" connect "$ADDR4" 1
	stop $!
}

# The highest rule is not the one that sets the limit.
a_process_runs_out_of_retries() {
	PORT=7101
	rule_add hasty "port=$PORT" "${HASTY[@]}"
	rule_add higher "port=$PORT" "destination=$ADDR4" tos=32 enable=1
	pair -o send
	claim_its_qp
	kill -USR2 "$CLIENT"
	ended connect cause=retries-exceeded certain=false detail=port-counter rule=higher \
		limit=rule limit_rule=hasty
	assert_match "$(cmxctl events --failed --port "$PORT")" 'most likely.*Rule "hasty"'
	assert_match "$(cmxctl status)" "1 retries-exceeded"
	assert_match "$(cmxctl metrics)" 'closes_total[^}]*"retries-exceeded". 1'
	assert_match "$(cmxctl doctor --root "$TMP" || true)" "1 connection with $ADDR4 broke"
}

a_process_finds_no_receive() {
	PORT=7102
	set_knob rnr_retry 0
	pair -o send
	kill -USR2 "$CLIENT"
	ended connect cause=receiver-not-ready certain=false limit=host
	ended accept cause=closed-by-peer
}

# rxe has no counter for the side that asked.
a_process_uses_a_wrong_rkey() {
	PORT=7103
	pair -o write
	kill -USR2 "$CLIENT"
	ended accept "${ACCESS_ERROR[@]}"
	ended connect cause=queue-pair-failed detail=qp-state
}

change_mac() {
	defer neighbours_fix
	in_peer ip neighbour replace "$ADDR4" lladdr 02:00:00:00:00:77 dev "$PEER_NETDEV"
}

the_peer_of_a_process_changes_its_mac() {
	PORT=7105
	pair
	change_mac
	ended connect cause=peer-address-changed certain=false
}

# A stopped server leaves its QP unchecked, so its entry has to come by itself.
processes_close_in_order() {
	PORT=7106
	pair
	kill -USR1 "$CLIENT"
	orderly 1
	client
	stop "$CLIENT" KILL
	orderly 2
	client
	wait_for 60 has_lines "$TMP/server" 3 ESTABLISHED
	kill -STOP "$SERVER"
	defer stop "$SERVER" KILL
	stop "$CLIENT" KILL
	orderly 3
	assert_eq "$(cmxctl events --json --port "$PORT" -n 1 | jq .certain)" false "the unchecked end"
}

# nvmet_breaks PORT OPERATION NAME=VALUE...: it answers a send, for which there is no receive.
nvmet_breaks() {
	PORT=$1
	rule_add impatient "port=$PORT" rnr_retry=0 enable=1
	nvme_export "$ADDR4" "$PORT"
	client -d "$ADMIN_QUEUE" -o "$2"
	kill -USR2 "$CLIENT"
	ended accept program=nvmet_rdma "${@:3}"
}

read_disk() { spawn dd "if=$DISK" of=/dev/null bs=64k count=1 iflag=direct status=none; }

nvme_runs_out_of_retries() {
	PORT=7110
	rule_add hasty "port=$PORT" ack_timeout=16 retry_count=2 enable=1
	nvme_over_a_link "$PORT" ctrl_loss_tmo=0
	nvme_link_loses 100
	read_disk
	defer nvme_link_loses 0
	ended connect cause=retries-exceeded certain=true detail=completion status=12 \
		program=nvme_rdma limit_rule=hasty
}

# Just before, another controller with the same addresses loses its admin queue. nvme-rdma closes
# the I/O queue first, in both recoveries. rxe never runs out of the 7 retries that it asks for.
nvme_misses_a_keep_alive() {
	local admin silence=(cause=no-answer certain=false detail=error-recovery)

	PORT=7111
	nvme_over_a_link "$PORT" ctrl_loss_tmo=0
	admin=$(cmxctl connections --json --program nvme_rdma | jq -s 'map(.id) | min')
	nvme_connect "$PEER_ADDR4" "$PORT" "host_traddr=$ADDR4" duplicate_connect ctrl_loss_tmo=0 \
		keep_alive_tmo=$((3 * PATIENCE))
	cmxctl disconnect --id "$admin" &>"$TMP/ended" || fail "$(<"$TMP/ended")"
	wait_for 60 has_ended accept 2
	nvme_link_loses 100
	defer nvme_link_loses 0
	wait_for 60 has_ended connect 4
	wait_for 60 has_ended accept 4
	cmxctl events --json --port "$PORT" | as_words >"$ENTRIES"
	ends_are 1 side=connect cause=disconnected-by-operator
	ends_are 1 side=connect cause=closed-here
	ends_are 2 side=accept cause=closed-by-peer
	ends_are 2 side=connect "${silence[@]}"
	ends_are 2 side=accept "${silence[@]}"
}

nvme_closes_in_order() {
	PORT=7112
	nvme_over_a_link "$PORT"
	nvme_disconnect
	orderly 2
}

the_peer_of_ib_srp_changes_its_mac() {
	PORT=7113
	rule_add hasty "port=$PORT" ack_timeout=16 retry_count=2 enable=1
	srp_pair srpt_rs
	srp_disk 0
	change_mac
	read_disk
	defer neighbours_fix
	ended connect cause=peer-address-changed program=ib_srp
}

# srp_closes_in_order TARGET PORT
srp_closes_in_order() {
	PORT=$2
	srp_pair "$1"
	srp_disk 0
	srp_logout
	orderly 1
}

# The scan of the partitions is the first transfer that is too large.
unequal_mtus_are_named() {
	PORT=7116
	ip link set "$NETDEV" mtu 1500
	srp_pair srpt_rs
	defer ip link set "$NETDEV" mtu 9000
	ended accept program=srpt_rs cause=queue-pair-failed path_mtu=4096 port_mtu=1024
	wait_for 30 klog_has 'connection failed .the queue pair is in the error state'
	assert_logged "asks for an MTU of 4096, but port 1 of $RDMA_DEV has 1024"
	assert_match "$(cmxctl events --port "$PORT")" "MTU of 4096 and this port one of 1024"
	assert_match "$(cmxctl doctor --root "$TMP" 2>&1 || :)" "4096, but $NETDEV carries only 1024"
}

run_tests a_process_runs_out_of_retries a_process_finds_no_receive a_process_uses_a_wrong_rkey \
	the_peer_of_a_process_changes_its_mac processes_close_in_order \
	"nvmet_breaks 7107 send cause=receiver-not-ready certain=true limit_rule=impatient" \
	"nvmet_breaks 7108 write ${ACCESS_ERROR[*]}" \
	"nvmet_breaks 7109 long cause=queue-pair-failed certain=true detail=completion" \
	nvme_runs_out_of_retries nvme_misses_a_keep_alive nvme_closes_in_order \
	the_peer_of_ib_srp_changes_its_mac "srp_closes_in_order "{"srpt_rs 7114","ib_srpt 7115"} \
	unequal_mtus_are_named
