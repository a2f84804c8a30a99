#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# cmxctl disconnect, at either end of each kind of program.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/cm.sh"
. "$(dirname "$0")/../lib/connections.sh"
. "$(dirname "$0")/../lib/srp.sh"
. "$(dirname "$0")/../lib/nfs.sh"
. "$(dirname "$0")/../lib/nvme.sh"
. "$(dirname "$0")/../lib/record.sh"

setup() {
	need_command cmxctl jq setpriv
	load_module rdma_cmx
}

# end_one SIDE: the newest connection there.
end_one() {
	local ids

	ids=$(ids_of "$1")
	assert_match "$(cmxctl disconnect --json --id "${ids##*,}")" '"result":"ended"' "the result"
}

# are_renewed IDS COUNT: a condition for wait_for. There are COUNT again, and none of the IDS.
are_renewed() {
	cmxctl connections --json | jq -se --argjson old "[$1]" --argjson count "$2" \
		'length == $count and all(.state == "established") and
			map(.id) - $old == map(.id)' >/dev/null
}

# recovers_at_either_end COUNT CMD...: all its COUNT ids are replaced, and then CMD works.
recovers_at_either_end() {
	local side old

	for side in connect accept; do
		old=$(listed id)
		end_one "$side"
		wait_for 60 "${@:2}"
		wait_for 60 are_renewed "$old" "$1"
	done
}

reads() { dd if="$DISK" of=/dev/null bs=4k count=1 iflag=direct status=none; }

# programs_notice rxe|siw
programs_notice() {
	rig_loop "$1"
	programs_connect "$ADDR4" 3
	end_one connect
	both_have 1 DISCONNECTED
	end_one accept
	both_have 2 DISCONNECTED
	wait_for 30 is_listed "accept established, connect established" "side state"
}

# nvme_reconnects rxe|siw
nvme_reconnects() {
	rig_loop "$1"
	nvme_export
	nvme_connect "$ADDR4" 4420 reconnect_delay=1
	wait_for 60 nvme_disk
	assert_listed "accept nvmet_rdma, accept nvmet_rdma, connect nvme_rdma, connect nvme_rdma" \
		"side program"
	recovers_at_either_end 4 reads
}

# srp_reconnects rxe|siw
srp_reconnects() {
	CMX_TARGET=srpt_rs srp_rig "$1"
	srp_login
	srp_patient
	assert_listed "accept srpt_rs, connect ib_srp" "side program" --program srpt_rs,ib_srp
	recovers_at_either_end 2 reads
}

writes_a_file() { echo "$RANDOM" >"$NFS_MOUNT/file"; }

nfs_reconnects() {
	rig_pair rxe
	nfs_export
	nfs_mount
	writes_a_file
	recovers_at_either_end 2 writes_a_file
}

# is_recorded rxe|siw: also a connection that is older than the record, and as no failure.
is_recorded() {
	rig_loop "$1"
	programs_connect "$ADDR4" 1
	record_on
	defer write_file "$KNOBS/record" 0
	end_one connect
	recorded "$PORT" \
		"side=connect outcome=closed cause=disconnected-by-operator pid=$CLIENT" \
		"side=accept outcome=closed program=cm_peer pid=$SERVER"
	assert_eq "$(cmxctl events --failed 2>/dev/null)" "" "failures"
}

# The connection's own timers would keep the program waiting for days.
a_dead_peer_does_not_delay_it() {
	rig_pair rxe
	set_knob cm_response_timeout 30
	set_knob pacing auto
	programs_connect "$PEER_ADDR4" 1
	deafen in_peer
	cmxctl disconnect --peer "$PEER_ADDR4" &>/dev/null
	wait_for 30 has_lines "$TMP/client" 1 DISCONNECTED
}

# states_of_qps: those of the programs.
states_of_qps() {
	rdma -j resource show qp | jq -r 'map(select(.type == "RC") | .state) | sort | join(" ")'
}

# the_qp_of_another_connection_is_left_alone rxe|siw: a program can name any QP to the CM, and an id
# keeps the number of one that has been destroyed.
the_qp_of_another_connection_is_left_alone() {
	local one other request

	rig_loop "$1"
	programs_connect "$ADDR4" 2
	one=$(ids_of connect)
	other=$(listed qpn --id "${one#*,}")
	one=${one%,*}
	request="disconnect $((one / 10 ** 10)) $((one % 10 ** 10)) $other connect"
	if [[ $1 == siw ]]; then
		fails_with 1 "not connected" write_file /dev/rdma_cmx "$request"
		cmxctl disconnect --id "$one" &>/dev/null
	else
		write_file /dev/rdma_cmx "$request"
	fi
	both_have 1 DISCONNECTED
	wait_for 30 is_listed "established, established" state
	assert_eq "$(states_of_qps)" "RTS RTS" "the QPs that are left"
}

namespaces_are_kept_apart() {
	local near

	rig_pair rxe
	programs_connect "$PEER_ADDR4" 1
	near=$(ids_of connect)
	fails_with 3 "nothing was ended" in_peer cmxctl disconnect --id "$near"
	assert_match "$(cmxctl disconnect --peer "$ADDR4" 2>&1)" "leaving 1 .*Ended 0"
	assert_match "$(in_peer cmxctl disconnect --port "$PORT" --dry-run 2>&1)" "Would end 1 "
	assert_listed "established, established" state
	cmxctl disconnect --peer "$ADDR4" --all-namespaces &>/dev/null
	both_have 1 DISCONNECTED
}

ends_nothing_unless_it_is_told_to() {
	local id

	rig_loop rxe
	programs_connect "$ADDR4" 1
	id=$(ids_of connect)
	fails_with 2 "choose connections" cmxctl disconnect
	fails_with 3 "nothing was ended" cmxctl disconnect --id "$id,$((id + 1000))"
	fails_with 4 "as root" cmxctl_as_nobody disconnect --id "$id"
	fails_with 4 CAP_NET_ADMIN setpriv --bounding-set -net_admin cmxctl disconnect --id "$id"
	assert_match "$(cmxctl disconnect --port "$PORT" --dry-run 2>&1)" "Would end 2 " "a dry run"
	assert_eq "$(cmxctl disconnect --outdated 2>&1)" "Ended 0 connections." "with none outdated"
	assert_listed "established, established" state
}

# The record still follows a connection that is older than it.
an_older_kernel_ends_none_on_iwarp() {
	rig_loop siw
	programs_connect "$ADDR4" 1
	record_on
	defer write_file "$KNOBS/record" 0
	fails_with 3 "on iWARP that needs Linux 7.2" cmxctl disconnect --port "$PORT"
	assert_listed "established, established" state
	stop "$CLIENT"
	recorded "$PORT" "side=connect outcome=closed pid=$CLIENT" "side=accept outcome=closed"
}

each=(programs_notice nvme_reconnects srp_reconnects is_recorded
	the_qp_of_another_connection_is_left_alone)
on_iwarp=("${each[@]/%/ siw}")
can_query_qps || on_iwarp=(an_older_kernel_ends_none_on_iwarp)

run_tests "${each[@]/%/ rxe}" "${on_iwarp[@]}" nfs_reconnects a_dead_peer_does_not_delay_it \
	namespaces_are_kept_apart ends_nothing_unless_it_is_told_to
