#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A target keeps its name and its port whatever happens to the netdev, and may be
# created before its device.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"

setup() {
	target_load srpt_rs srpt_service_guid=c0ffee
	backstore_block disk 4
}

# The initiator has a device of its own, so its port ID stays.
export_far() {
	lun_add
	acl_add "$(initiator_id 0 "$PEER_RDMA_DEV")"
	put "$TPG/attrib/srp_sq_size" 64
}

serves_under() {
	in_peer ip neighbour flush all
	srp_login "device=$PEER_RDMA_DEV" "netns=$PEER_NS"
	assert_eq "$(channel_values target)" "$1" target
	assert_eq "$(channel_values requested_depth)" 64 srp_sq_size
	copy_verify "$DISK"
	srp_logout
	wait_for 30 channels_are 0
}

# name_for BYTE: the name of a RoCE port after `set_mac BYTE`.
name_for() { echo "0xfe80000000000000000000fffe00c0$1"; }
has_name() { [[ 0x$(port_gid "$2") == "$1" ]]; }

# set_mac BYTE [DEVICE]
set_mac() {
	ip link set "$NETDEV" address "02:00:00:00:c0:$1"
	wait_for 30 has_name "$(name_for "$1")" "${2-}"
}

netdev_changes() {
	local name

	rig_pair rxe
	name=0x$(port_gid)
	tpg_add
	export_far
	set_mac 01
	serves_under "$name"

	rdma dev set "$RDMA_DEV" name cmx_renamed
	defer rdma_del cmx_renamed
	set_mac 06 cmx_renamed
	serves_under "$name"

	rdma_del cmx_renamed
	rdma_add "$RDMA_DEV" rxe "$NETDEV"
	serves_under "$name"

	tpg_remove "$TPG"
	tpg_add "$name"
	export_far
	serves_under "$name"
}

# created_after_the_change old|new BYTE: under this name.
created_after_the_change() {
	local name

	rig_pair rxe
	name=0x$(port_gid)
	set_mac "$2"
	[[ $1 == old ]] || name=0x$(port_gid)
	tpg_add "$name"
	export_far
	serves_under "$name"
}

another_port_with_the_same_gid_is_not_served() {
	local device netdev address

	rig_loop rxe
	set_mac 04
	target_export
	device=$RDMA_DEV netdev=$NETDEV address=$ADDR4
	rig_loop rxe
	set_mac 04
	srp_refused
	klog_has "refused: target $(name_for 04) belongs to another port"

	rdma_del "$device"
	srp_refused
	rdma_add "$device" rxe "$netdev"
	srp_refused
	srp_login "device=$device" "address=$address"
}

a_new_target_follows_its_mac_address() {
	rig_loop rxe
	set_mac 07
	tpg_add
	set_mac 08
	rig_pair rxe
	set_mac 07
	tpg_remove "$TPG"
	tpg_add
	export_far
	serves_under "$(name_for 07)"
}

# Its GID, under which reservations are stored, is not known yet.
the_iwarp_guid_needs_its_device() {
	defer remove_dirs "$SRPT/0000:0000:0000:0000"
	not mkdir "$SRPT/0000:0000:0000:0000" 2>/dev/null
	klog_has "refused because no iWARP port is there"
}

# created_before_its_device rxe|siw gid|guid
created_before_its_device() {
	local wwn acl

	rig_loop "$1"
	wwn=0x$(port_gid) acl=$(initiator_id)
	[[ $2 == gid ]] || wwn=$(port_guid) acl=$ADDR4
	rdma_del "$RDMA_DEV"
	tpg_add "$wwn"
	lun_add
	acl_add "$acl"
	klog_has "target $wwn waits for its port"

	rdma_add "$RDMA_DEV" "$1" "$NETDEV"
	srp_login
	copy_verify "$DISK"
}

# As at a boot where the network is set up last.
created_before_its_mac_address() {
	rig_pair rxe
	tpg_add "$(name_for 05)"
	export_far
	set_mac 05
	serves_under "$(name_for 05)"
}

run_tests netdev_changes "created_after_the_change "{"old 02","new 03"} \
	another_port_with_the_same_gid_is_not_served \
	a_new_target_follows_its_mac_address the_iwarp_guid_needs_its_device \
	"created_before_its_device "{"rxe gid","rxe guid","siw gid"} created_before_its_mac_address
