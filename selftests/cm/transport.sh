#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The transport settings reach the queue pairs of unmodified programs, on each side.
#
# Every server is at ADDR4. Clients are at the far end, except NVMe's, which has no
# network namespaces and uses a second address of this end.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/cm.sh"
. "$(dirname "$0")/../lib/srp.sh"
. "$(dirname "$0")/../lib/nvme.sh"
. "$(dirname "$0")/../lib/nfs.sh"

# A queue pair's settings are always listed in this order.
NAMES=(ack_timeout retry_count rnr_retry min_rnr_timer tos)
QUERY=/sys/module/qp_query/parameters/query

declare -A PORT=([nvme]=4420 [nfs]=$NFS_PORT [srp]=$SRP_PORT [user]=7000)

# What each program asks for itself on the connecting side, below. 17 is RoCE's own.
declare -A OWN=([nvme]="17 7 * 0 32" [nfs]="17 6 * 0 0" [srp]="17 5 7 0 0" [user]="16 7 7 0 32")

setup() {
	need_command rping tcpdump
	rig_pair rxe
	SECOND_ADDR4=${ADDR4%.*}.3
	address_add "$SECOND_ADDR4"
	load_module qp_query

	nvme_export
	nfs_export
	backstore_block disk 4
	cm_peer_start "$TMP/server" -a 15 listen "$ADDR4" "${PORT[user]}"
}

# srp_export MODULE
srp_export() {
	target_load "$1"
	tpg_add
	lun_add
	acl_add "$(initiator_id 0 "$PEER_RDMA_DEV")"
}

nvme_up() { nvme_connect "$ADDR4" 4420 "host_traddr=$SECOND_ADDR4" tos=32; }
nvme_down() { nvme_disconnect; }
nfs_up() { nfs_mount; }
nfs_down() { nfs_unmount; }
srp_up() { srp_login "device=$PEER_RDMA_DEV" "netns=$PEER_NS" tl_retry_count=5 queue_size=8; }
srp_down() { srp_logout; }
user_down() { stop "$CLIENT"; }

user_up() {
	cm_peer_start "$TMP/client" in_peer -a 16 -t 32 connect "$ADDR4" "${PORT[user]}"
	CLIENT=$!
	wait_for 60 has_lines "$TMP/client" 1 ESTABLISHED
}

# Sets CONNECTING and ACCEPTING to the settings of that side's queue pairs, which
# must agree, and PAIRS to their number.
query_pairs() {
	local device number peer values side

	CONNECTING='' ACCEPTING='' PAIRS=0
	while read -r _ device _ number _; do
		write_file "$QUERY" "${device%/*} $number"
		read -r peer values <"$QUERY"
		[[ $peer == "::ffff:$ADDR4" ]] && side=CONNECTING || side=ACCEPTING
		assert_eq "$values" "${!side:-$values}" "another queue pair's settings"
		printf -v "$side" %s "$values"
		((++PAIRS))
	done < <(rdma resource show qp type RC)
	[[ $CONNECTING && $ACCEPTING ]] || fail "a side has no queue pair"
}

no_pairs() { [[ ! $(rdma resource show qp type RC) ]]; }

# measure PROGRAM: query_pairs, of one connection.
measure() {
	wait_for 60 no_pairs
	"$1_up"
	query_pairs
	"$1_down"
}

# gets PROGRAM "CONNECTING..." "ACCEPTING..."
gets() {
	measure "$1"
	assert_eq "$CONNECTING" "$2" "${NAMES[*]} of the connecting side"
	assert_eq "$ACCEPTING" "$3" "${NAMES[*]} of the accepting side"
}

# settings VALUE...: as FILE=VALUE words, in SETTINGS.
settings() {
	local name

	SETTINGS=()
	for name in "${NAMES[@]}"; do
		SETTINGS+=("$name=$1")
		shift
	done
}

host_set() {
	local setting
	for setting; do write_file "$KNOBS/${setting%=*}" "${setting#*=}"; done
}

settings_reach() {
	local program=$1 port=${PORT[$1]} connecting accepting

	[[ $program != srp ]] || srp_export ib_srpt
	measure "$program"
	connecting=$CONNECTING accepting=$ACCEPTING
	# shellcheck disable=SC2053 # A pattern.
	[[ $connecting == ${OWN[$program]} ]] || fail "the program's own values are $connecting"

	log "rules that do not match"
	load_module rdma_cmx
	settings 18 4 3 12 104
	rule_add out port=1,2 "destination=$ADDR4" "${SETTINGS[@]}" enable=1
	settings 19 2 1 14 160
	rule_add in "port=$port" destination=192.0.2.0/24 "${SETTINGS[@]}" enable=1
	gets "$program" "$connecting" "$accepting"
	assert_file "$STATISTICS/queue_pairs_tuned" 0

	log "a rule for the accepting side"
	rule_edit in "device=$RDMA_DEV" "destination=$PEER_ADDR4,$SECOND_ADDR4" enable=1
	gets "$program" "$connecting" "19 2 1 14 160"
	assert_file "$RULES/in/hits" $((PAIRS / 2))

	log "a rule for the connecting side, whose request takes the class along"
	rule_edit in enable=0
	rule_edit out "port=1,$port" enable=1
	gets "$program" "18 4 3 12 104" "${accepting% *} 104"
	assert_file "$RULES/out/hits" $((PAIRS / 2))
	assert_file "$STATISTICS/queue_pairs_tuned" "$PAIRS"

	log "host-wide values"
	settings 20 3 2 0 8
	host_set "${SETTINGS[@]}"
	rule_edit out enable=0
	gets "$program" "20 3 2 0 8" "20 3 2 0 8"
}

each_setting_comes_from_the_rule_then_the_host_then_the_program() {
	load_module rdma_cmx
	host_set retry_count=1 rnr_retry=2 tos=8
	rule_add out "destination=$ADDR4" retry_count=0 min_rnr_timer=31 tos=0 enable=1
	gets user "16 0 2 31 0" "15 1 2 0 8"
}

settings_reach_our_target() {
	srp_export srpt_rs
	settings 20 3 2 12 8
	host_set "${SETTINGS[@]}"
	gets srp "20 3 2 12 8" "20 3 2 12 8"
}

is_captured() { [[ $(capture_classes "$TMP/packets" "$1") ]]; }

the_class_is_on_the_wire_in_each_direction() {
	load_module rdma_cmx
	rule_add out "destination=$ADDR4" tos=104 enable=1
	rule_add in "destination=$PEER_ADDR4" tos=160 enable=1
	capture_start "$TMP/packets"
	ping_once
	wait_for 60 is_captured "$PEER_ADDR4"
	wait_for 60 is_captured "$ADDR4"
	capture_stop
	assert_eq "$(capture_classes "$TMP/packets" "$PEER_ADDR4")" 0x68 "from the connecting side"
	assert_eq "$(capture_classes "$TMP/packets" "$ADDR4")" 0xa0 "from the accepting side"
}

rping_listens() { [[ $(rdma resource show cm_id state LISTEN) == *"comm rping"* ]]; }

ping_once() {
	spawn rping -s -a "$ADDR4" -p 7001 2>/dev/null
	wait_for 60 rping_listens
	in_peer timeout $((60 * PATIENCE)) rping -c -a "$ADDR4" -p 7001 -C 3 2>/dev/null
}

# siw_is_given CONNECT LISTEN [CM_PEER_OPTION...]: -1 is no type of service.
siw_is_given() {
	local server

	cm_peer_start "$TMP/siw_server" "${@:3}" listen "$ADDR4" $((++SIW_PORT))
	server=$!
	assert_match "$(timeout $((60 * PATIENCE)) cm_peer "${@:3}" visit "$ADDR4" "$SIW_PORT")" ESTABLISHED
	stop "$server"
	assert_file /sys/module/siw_tos/parameters/connect "$1"
	assert_file /sys/module/siw_tos/parameters/listen "$2"
}

the_class_reaches_the_iwarp_driver() {
	local SIW_PORT=7100

	rig_loop siw
	load_module siw_tos
	load_module rdma_cmx
	rule_add listener "device=$RDMA_DEV" port=7103 tos=160 enable=1
	rule_add connector "destination=$ADDR4" port=7103 tos=104 enable=1
	siw_is_given -1 -1
	siw_is_given 32 32 -t 32
	siw_is_given 104 160 -t 32
	host_set tos=8
	siw_is_given 8 8 -t 32
}

# Traces whatever has a hook, and our probes on tracepoints. Sets CALLS, the trace.
trace_hooks() {
	local instance=$TRACING/instances/cmx_selftest

	mkdir "$instance"
	defer rmdir "$instance"
	write_file "$instance/options/context-info" 0
	write_file "$instance/set_ftrace_filter" "$(hooked) cmx_on_*"
	write_file "$instance/current_tracer" function
	CALLS=$instance/trace
}

calls() { grep -v '^#' "$CALLS" || true; }

no_hook_runs_during_io() {
	local srp_disk name

	load_module rdma_cmx cm_response_timeout=21
	host_set ack_timeout=18 tos=104 pacing=auto record=1
	srp_export srpt_rs
	trace_hooks
	srp_up
	srp_disk=$DISK
	nvme_up
	wait_for 60 nvme_disk
	nfs_up
	for name in ib_send_cm_req rdma_init_qp_attr ib_post_send_mad rdma_accept cmx_on_event; do
		assert_match "$(calls)" "$name" "calls while connecting"
	done

	# A first round outlasts the last of the handshakes.
	for _ in 1 2; do
		: >"$CALLS"
		copy_verify "$srp_disk"
		copy_verify "$DISK"
		dd if=/dev/urandom of="$NFS_MOUNT/file" bs=64k count=2 oflag=direct status=none
		dd if="$NFS_MOUNT/file" bs=64k iflag=direct status=none | cmp - "$NFS_EXPORT/file"
	done
	assert_eq "$(calls)" "" "calls during I/O"
}

run_tests "settings_reach "{nvme,nfs,srp,user} settings_reach_our_target \
	each_setting_comes_from_the_rule_then_the_host_then_the_program \
	the_class_is_on_the_wire_in_each_direction the_class_reaches_the_iwarp_driver \
	no_hook_runs_during_io
