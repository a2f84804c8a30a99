#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Follows the manual's recipes as they are written, then cuts the link and restores it.
# Their timers are too short for a loaded machine, so it is not part of `make test`.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/cm.sh"
. "$(dirname "$0")/../lib/srp.sh"
. "$(dirname "$0")/../lib/nvme.sh"
. "$(dirname "$0")/../lib/nfs.sh"
. "$(dirname "$0")/../lib/record.sh"
. "$(dirname "$0")/../lib/manual.sh"

NETDEV=server RDMA_DEV=rxe_server ADDR4=192.0.2.1
PEER_NETDEV=client PEER_RDMA_DEV=rxe_client PEER_ADDR4=192.0.2.2

setup() {
	[[ $HOSTNAME == guest ]] || skip "this is not a guest of tools/vm"
	need_command nvme
	record_on
}

# hosts NAMESPACE: the client's. NVMe has only the first, which is that of process 1.
hosts() {
	PEER_NS=recipes
	if [[ $1 == first ]]; then ip netns attach "$PEER_NS" 1; else ip netns add "$PEER_NS"; fi
	defer ip netns delete "$PEER_NS"
	ip link add "$NETDEV" up type veth peer name "$PEER_NETDEV" netns "$PEER_NS"
	defer ip link delete "$NETDEV"
	ip address add "$ADDR4/24" dev "$NETDEV"
	in_peer ip -batch - <<-EOT
		link set lo up
		link set $PEER_NETDEV up
		address add $PEER_ADDR4/24 dev $PEER_NETDEV
	EOT
	put /proc/sys/net/ipv4/conf/all/accept_local 1
	neighbours_fix
	link_prepare
	defer rdma_del "$RDMA_DEV"
	rdma_add "$RDMA_DEV" rxe "$NETDEV"
	defer rdma_del "$PEER_RDMA_DEV"
	in_peer rdma link add "$PEER_RDMA_DEV" type rxe netdev "$PEER_NETDEV"
	wait_for 30 rdma_active "$PEER_RDMA_DEV"
}

# follow_recipe NAME: on the client.
follow_recipe() {
	local script

	script=$(example recipes "rule set $1")
	defer rule_remove "$1"
	in_peer bash -ec "$script" >/dev/null
}

read_block() { dd if="$1" of=/dev/null bs=4k count=1 iflag=direct 2>/dev/null; }

# is_in_its_class FILE: reading it is, in both directions.
is_in_its_class() {
	capture_start "$TMP/packets"
	read_block "$1"
	capture_stop
	assert_eq "$(capture_classes "$TMP/packets" "$ADDR4")" 0x68 "the server's class"
	assert_eq "$(capture_classes "$TMP/packets" "$PEER_ADDR4")" 0x68 "the client's class"
}

reconnect_failed() { record_read && (($(entry_count outcome=failed cause=no-answer "rule=$1") > 0)); }

# timed WHAT CMD...
timed() {
	local began=${EPOCHREALTIME/./}
	"${@:2}"
	log "$1 after $(((${EPOCHREALTIME/./} - began) / 1000)) ms"
}

# disk_fails_and_returns RULE
disk_fails_and_returns() {
	is_in_its_class "$DISK"
	link_cut
	timed "a read failed" not read_block "$DISK"
	# rxe's word for a send that has run out of retries.
	klog_has "non-flush error status = 12"
	wait_for 60 reconnect_failed "$1"
	link_restore
	timed "the disk was back" wait_for 60 read_block "$DISK"
}

nvme_over_fabrics() {
	hosts first
	nvme_export
	follow_recipe nvme
	NVME=/sys/class/nvme/nvme0
	defer nvme_disconnect
	wait_for 60 nvme_disk
	disk_fails_and_returns nvme
}

nfs() {
	local reader

	hosts own
	nfs_export /export
	head -c 4096 /dev/urandom >/export/file
	# Locking needs a daemon in the client's namespace.
	mkdir -p /etc/nfsmount.conf.d
	printf '[NFSMount_Global_Options]\nLock=False\n' >/etc/nfsmount.conf.d/recipes.conf
	follow_recipe nfs
	defer umount /mnt
	is_in_its_class /mnt/file
	link_cut
	defer link_restore
	read_block /mnt/file &
	reader=$!
	timed "a reconnect had failed" wait_for 60 reconnect_failed nfs
	link_restore
	timed "the read went on" wait "$reader"
}

srp() {
	hosts own
	target_load srpt_rs
	backstore_block disk 4
	tpg_add
	lun_add
	acl_add "$(initiator_id 0 "$PEER_RDMA_DEV")"
	unload_module ib_srp
	follow_recipe srp
	defer unload_module ib_srp
	srp_login "device=$PEER_RDMA_DEV" "netns=$PEER_NS"
	disk_fails_and_returns srp
}

run_tests nvme_over_fabrics nfs srp
