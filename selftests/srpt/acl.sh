#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Every usual spelling of an ACL admits its initiator and no other, and a
# refusal says which names would have.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"

MATCH_INITIATOR=$SRPT_PARAMETERS/match_initiator_address

setup() {
	rig_loop rxe
	SOURCE=${ADDR4%.*}.7 SOURCE6=${ADDR6%:*}:7
	ip address add "$SOURCE/24" dev "$NETDEV"
	ip address add "$SOURCE6/64" dev "$NETDEV" nodad
	target_load
	backstore_block disk 4
}

# export_as gid|guid ACL_NAME
export_as() {
	if [[ $1 == gid ]]; then tpg_add; else tpg_add "$(port_guid)"; fi
	lun_add
	acl_add "$2"
}

port_id() {
	export_as gid "$(initiator_id 1)"
	srp_login initiator=1
	srp_refused initiator=2
}

port_id_without_0x() {
	local id
	id=$(initiator_id 1)

	export_as gid "${id#0x}"
	srp_login initiator=1
	srp_refused initiator=2
}

port_id_in_a_later_portal_group() {
	export_as gid "$(initiator_id 1)"
	tpg_add "" 2
	lun_add 3
	acl_add "$(initiator_id 2)"
	srp_connect initiator=2
	srp_disk 3
}

ipv4_address() {
	export_as guid "$SOURCE"
	srp_refused
	srp_login "src=$SOURCE"
	assert_eq "$(channel_values acl)" "$SOURCE" acl
}

ipv6_address() {
	export_as guid "$(printf '2001:0db8:000c:%04d:0000:0000:0000:0007' "$RIG")"
	srp_refused "address=$ADDR6" "src=[$ADDR6]"
	srp_login "address=$ADDR6" "src=[$SOURCE6]"
}

# admits ACL_NAME [LOGIN_OPTION...]
admits() {
	mkdir "$TPG/acls/$1"
	srp_connect "${@:2}"
	assert_eq "$(channel_values acl)" "$1" acl
	srp_logout
	rmdir "$TPG/acls/$1"
}

other_spellings() {
	local id ipv6=("address=$ADDR6" "src=[$SOURCE6]")
	id=$(initiator_id 1)

	tpg_add
	admits "${id^^}" initiator=1
	admits "0x1${id:18}" initiator=1
	admits "$SOURCE6" "${ipv6[@]}"
	tpg_add "$(port_guid)"
	admits "::ffff:$SOURCE" "src=$SOURCE"
	acl_add "$SOURCE6%elsewhere"
	srp_refused "${ipv6[@]}"
	admits "${SOURCE6^^}%$NETDEV" "${ipv6[@]}"
}

# The spelling that ib_srpt finds may have reservations, so it wins even if it comes later.
one_host_has_one_acl() {
	local id
	id=$(initiator_id 1)

	tpg_add
	acl_add "${id^^}"
	not mkdir "$TPG/acls/0x1${id:18}" 2>/dev/null
	klog_has "ACL 0x1${id:18} may not name the same initiator as ACL ${id^^}"
	srp_connect initiator=1
	acl_add "$id"
	klog_has "ACL ${id^^} admits nobody while ACL $id names"
	wait_for 30 channels_are 0
	srp_logout
	srp_connect initiator=1
	assert_eq "$(channel_values acl)" "$id" acl
}

# ib_srpt searches the target that is named by its GUID first.
another_spelling_takes_no_host_from_its_acl() {
	tpg_add "$(port_guid)"
	acl_add "::ffff:$ADDR4"
	tpg_add
	admits "$(initiator_id)"
}

# In ib_srpt such an ACL admits everyone.
targets_own_address() {
	export_as guid "$ADDR4"
	srp_refused "src=$SOURCE"
	klog_has "refused: the ACL $ADDR4 names the target's own.*create the ACL $SOURCE under $(port_guid)"

	put "$MATCH_INITIATOR" 0
	defer put "$MATCH_INITIATOR" 1
	srp_login "src=$SOURCE"
	klog_has 'srpt_rs: .*match_initiator_address'
}

claimed_address_is_ignored() {
	load_module tamper "source=$SOURCE"
	export_as guid "$SOURCE"
	srp_refused
	klog_has "login from .* \($ADDR4\) refused"
	acl_add "$ADDR4"
	srp_login
	assert_eq "$(channel_values peer)" "$ADDR4" peer
}

refusal_names_what_would_match() {
	local line id

	export_as gid "$(initiator_id 1)"
	srp_refused initiator=2
	klog_has 'ib_srp: SRP LOGIN REJECTED, reason 0x00010006'
	line=$(klog | grep 'srpt_rs: login from .* refused: .*ACL')
	id=$(initiator_id 2)
	assert_match "${line#*refused}" "$id" "the remedy"

	acl_add "$id"
	srp_login initiator=2
}

disabled_portal_group() {
	export_as gid "$(initiator_id)"
	put "$TPG/enable" 0
	srp_refused
	klog_has 'srpt_rs: login from .* refused: .*enable'
	put "$TPG/enable" 1
	srp_login
}

# never_enabled_portal_group gid|guid: beside an enabled one of the first form.
never_enabled_portal_group() {
	local wwn=0x acl

	export_as gid "$(initiator_id 1)"
	wwn+=$(port_gid) acl=$(initiator_id)
	[[ $1 == gid ]] || wwn=$(port_guid) acl=$ADDR4
	TPG=$SRPT/$wwn/tpgt_2
	mkdir -p "$TPG"
	defer tpg_remove "$TPG"
	lun_add
	acl_add "$acl"
	srp_refused
	klog_has 'refused: its portal group .* is not enabled'
	put "$TPG/enable" 0
	srp_refused
	put "$TPG/enable" 1
	srp_login
}

malformed_name() {
	tpg_add
	not mkdir "$TPG/acls/iqn.2004-04.org.example:host" 2>/dev/null
	klog_has 'srpt_rs: .*iqn.2004-04.org.example:host'
}

run_tests port_id port_id_without_0x port_id_in_a_later_portal_group ipv4_address \
	ipv6_address other_spellings one_host_has_one_acl another_spelling_takes_no_host_from_its_acl \
	targets_own_address claimed_address_is_ignored refusal_names_what_would_match \
	disabled_portal_group "never_enabled_portal_group "{gid,guid} malformed_name
