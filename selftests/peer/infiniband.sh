#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Discovery and logins as on native InfiniBand, through modules/ib_cm_initiator.c.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"
. "$(dirname "$0")/../lib/peer.sh"

ACTION=/sys/module/ib_cm_initiator/parameters/action
DEVICE_MANAGEMENT=$((1 << 19))
# Class, unit, profile, services, then empty slots, bad slots, a bad attribute and a Set.
QUERIES=("1 1 0" "1 10 0" "1 11 1" "1 12 10000" "1 11 3" "1 11 0" "1 11 11" "1 12 30000"
	"1 12 0" "1 20 0" "2 1 0")

setup() {
	rig_loop rxe
	load_module ib_cm_initiator "netdev=$NETDEV" "address=$ADDR6"
	backstore_block disk 8
}

# act ACTION: sets ANSWER.
act() { put "$ACTION" "$1" && read -r ANSWER <"$ACTION"; }

# act_expect ACTION REGEX
act_expect() {
	act "$1"
	assert_match "$ANSWER" "^$2\$" "$1"
}

advertised() { (($(<"/sys/class/infiniband/$RDMA_DEV/ports/1/cap_mask") & DEVICE_MANAGEMENT)); }

serve() {
	target_load "$@"
	peer_identify
	target_export
}

survey() {
	local query

	serve "$1"
	wait_for 30 advertised
	for query in "${QUERIES[@]}"; do
		act "query $query"
		assert_match "$ANSWER" ^status= "$1: $query"
		echo "$query: $ANSWER"
	done >"$TMP/$1"
	target_unload
	not advertised
}

discovery_matches_ib_srpt() {
	survey ib_srpt
	survey srpt_rs
	assert_eq "$(grep -c status=0000 "$TMP/srpt_rs")" 4 "attributes that were returned"
	diff "$TMP/ib_srpt" "$TMP/srpt_rs"
}

profile_follows_the_settings() {
	serve srpt_rs srp_max_req_size=4096 srpt_service_guid=1122334455667788
	put "$TPG/attrib/srp_max_rdma_size" $((1 << 20))
	act_expect "query 1 11 1" 'status=0000 data=1122334455667788.{72}0000100000100000.*'
}

login() {
	local initiator
	initiator=$(initiator_id "${2:-0}")
	act_expect "login $SERVICE_GUID ${initiator#0x}" "$1"
}

# A fresh ACL begins with a unit attention.
io() {
	act io 2>/dev/null || true
	act_expect io data=right
}

login_over_the_ib_cm() {
	serve srpt_rs ib_cm_on_roce=1
	resources_mark
	login 'rejected reason=0x10006' 5
	login 'accepted credits=128 reads=4'
	io
	channels_are 1
	act_expect logout closed
	wait_for 60 channels_are 0

	# Over the IB CM, an ACL can also name the initiator's port GUID: the low half
	# of its GID, which here is ADDR6.
	tpg_remove "$TPG"
	tpg_add "$(port_guid "")"
	lun_add 0
	acl_add 0000:0000:0000:0001
	login 'accepted .*' 5
	io
	acl_remove "$ACL"
	act_expect closed closed
	resources_check
}

no_ib_cm_on_roce_unless_asked() {
	serve srpt_rs
	# 8 is "invalid service ID".
	login 'rejected cm_reason=8'
}

run_tests discovery_matches_ib_srpt profile_follows_the_settings login_over_the_ib_cm \
	no_ib_cm_on_roce_unless_asked
