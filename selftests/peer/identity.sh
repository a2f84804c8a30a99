#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# On iWARP the port ID of every initiator is zero by default. Hosts with the same one
# neither evict each other nor share a reservation.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"
. "$(dirname "$0")/../lib/peer.sh"

REGISTER='command cdb=5f000000000000001800 out=24 fill=0 data='
RESERVE='command cdb=5f010300000000001800 out=24 fill=0 data='
KEY=000000000000000a NO_KEY=0000000000000000
CONFLICT=status=18

setup() {
	rig_loop siw
	ONE=${ADDR4%.*}.7 OTHER=${ADDR4%.*}.8
	ip address add "$ONE/24" dev "$NETDEV"
	ip address add "$OTHER/24" dev "$NETDEV"
	target_load srpt_rs
	reservations_directory
	backstore_block disk 4
	peer_identify
	assert_eq "$(initiator_id 0)" "$(printf 0x%032d 0)" "the default port ID"
}

reserve() { expect "status=00; status=00" "$REGISTER$NO_KEY$KEY" "$RESERVE$KEY"; }

# refused OPTION...: on iWARP, without a reason.
refused() { expect "@(rejected|failed) *" "$LOGIN $*"; }

# one_acl_admits_one_host INITIATOR_EXT
one_acl_admits_one_host() {
	local id
	id=$(initiator_id "$1")

	target_export
	(($1 == 0)) || acl_add "$id"
	peer_start ""
	peer_login "source=$ONE initiator=$id"
	refused "source=$OTHER initiator=$id"
	klog_has "\($OTHER\) refused: $ONE is logged in with the same port ID"
	refused "source=$OTHER initiator=$id multi=1"
	peer_ready 0
	assert_eq "$(channel_values peer)" "$ONE" "the host that is logged in"

	ask disconnect
	peer_login "source=$OTHER initiator=$id"
	# LIO leaves the end of the longer tag behind the empty one.
	put "$ACL/tag" NULL
	expect "status=*" "command cdb=00"
}

a_reservation_stays_with_its_host() {
	target_export
	peer_start ""
	peer_login "source=$ONE"
	reserve
	ask disconnect
	refused "source=$OTHER"
	klog_has "refused: $ONE has a reservation key"

	peer_login "source=$ONE"
	expect "status=00; status=00" "$(write10 0 1)" "$REGISTER$KEY$NO_KEY"
	ask disconnect
	peer_login "source=$OTHER"
}

# As a reboot would, with what LIO has saved for APTPL.
create_the_target_anew() {
	local serial record

	serial=$(<"$BACKSTORE/wwn/vpd_unit_serial")
	record=$(grep -a = "$(<"$LIO/dbroot")/pr/aptpl_${serial##* }" | paste -sd,)
	tpg_remove "$TPG"
	put "$BACKSTORE/pr/res_aptpl_metadata" "$record"
	target_export
}

a_saved_key_waits_for_its_host() {
	local aptpl=0000000001

	target_export
	peer_start ""
	peer_login "source=$ONE"
	expect "status=00; status=00" "$REGISTER$NO_KEY$KEY$aptpl" "$RESERVE$KEY"
	ask disconnect
	create_the_target_anew
	refused "source=$OTHER"
	klog_has "refused: the ACL for port ID zero has a reservation key .* ${OTHER//./_} if it is"

	put "$ACL/tag" "${ONE//./_}"
	refused "source=$OTHER"
	peer_login "source=$ONE"
	expect "status=00; status=00" "$(write10 0 1)" "$REGISTER$KEY$NO_KEY"
}

stating_an_address_admits_nobody() {
	local mapped id=0x20010db8000000000000000000000002

	# shellcheck disable=SC2086 # A word for each byte.
	printf -v mapped '0x%020dffff%02x%02x%02x%02x' 0 ${ONE//./ }
	tpg_add
	lun_add
	acl_add "$mapped"
	acl_add "$id"
	peer_start ""
	refused "source=$OTHER initiator=$mapped"
	peer_login "source=$OTHER initiator=$id"
	put "$ACL/tag" 2001:db8::2
	expect closed closed
	refused "source=$OTHER initiator=$id"

	not put "$ACL/tag" 2001:db8:::2 2>/dev/null
	not put "$ACL/tag" "$ONE" 2>/dev/null
	klog_has "ACL $id may not name the same initiator as ACL $mapped"
	assert_eq "$(<"$ACL/tag")" 2001:db8::2 "the tag"
	peer_login "source=$ONE"
	put "$ACL/tag" NULL
	peer_login "source=$OTHER initiator=$id"
	# LIO leaves the end of the longer tag behind the empty one.
	put "$ACL/tag" NULL
	expect "status=*" "command cdb=00"
}

address_acls_admit_both() {
	tpg_add "$(port_guid)"
	lun_add
	acl_add "$ONE"
	acl_add "$OTHER"
	peer_start ""
	peer_login "source=$ONE"
	reserve
	peer_login "source=$OTHER"
	expect "$CONFLICT*" "$(write10 0 1)"
	expect status=00 "use channel=0" "$(write10 0 1)"
	channels_are 2
}

# Sets PORT_ID, which has an ACL.
one_logs_in() {
	PORT_ID=$(initiator_id 1)
	target_export
	acl_add "$PORT_ID"
	peer_start ""
	peer_login "source=$ONE initiator=$PORT_ID"
}

a_host_that_has_moved_gets_in() {
	one_logs_in
	NETDEV=lo drop_arriving "match ip dst $ONE/32"
	peer_login "source=$OTHER initiator=$PORT_ID"
	expect status=00 "$(write10 0 1)"
	assert_eq "$(channel_values peer)" "$OTHER" "the host that is logged in"
}

a_stalled_host_keeps_its_reservation() {
	one_logs_in
	reserve
	NETDEV=lo drop_arriving "match ip dst $ONE/32"
	refused "source=$OTHER initiator=$PORT_ID"
	assert_eq "$(channel_values peer) $(channel_values state)" "$ONE live" "the channel"
}

run_tests "one_acl_admits_one_host "{0,1} a_reservation_stays_with_its_host \
	a_saved_key_waits_for_its_host stating_an_address_admits_nobody \
	address_acls_admit_both a_host_that_has_moved_gets_in a_stalled_host_keeps_its_reservation
