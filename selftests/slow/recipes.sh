#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Follows the manual's recipes as they are written, then cuts the link and restores it.
# Each also runs with the ACK timeout that some adapters raise the recipes' to.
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

# client_namespace first|own: NVMe has only the first, which is that of process 1.
client_namespace() {
	PEER_NS=recipes
	if [[ $1 == first ]]; then ip netns attach "$PEER_NS" 1; else ip netns add "$PEER_NS"; fi
	defer ip netns delete "$PEER_NS"
	in_peer ip link set lo up
	put /proc/sys/net/ipv4/conf/all/accept_local 1
}

# cable plain|vlan|macvlan: joins NETDEV and PEER_NETDEV, and gives each end an rxe device.
cable() {
	local port=$NETDEV peer_port=$PEER_NETDEV

	case $1 in
	plain)
		ip link add "$NETDEV" up type veth peer name "$PEER_NETDEV" netns "$PEER_NS"
		;;
	vlan)
		port=port peer_port=peer_port
		ip link add "$port" up type veth peer name "$peer_port" netns "$PEER_NS"
		ip link add "$NETDEV" up link "$port" type vlan id 26
		in_peer ip link add "$PEER_NETDEV" link "$peer_port" type vlan id 26
		;;
	macvlan)
		ip link add "$NETDEV" up type veth peer name uplink
		ip link set uplink up
		ip link add "$PEER_NETDEV" link uplink netns "$PEER_NS" type macvlan mode bridge
		;;
	esac
	defer ip link delete "$port"
	ip address add "$ADDR4/24" dev "$NETDEV"
	in_peer ip -batch - <<-EOT
		link set $peer_port up
		link set $PEER_NETDEV up
		address add $PEER_ADDR4/24 dev $PEER_NETDEV
	EOT
	neighbours_fix
	link_prepare
	defer rdma_del "$RDMA_DEV"
	rdma_add "$RDMA_DEV" rxe "$port"
	defer rdma_del "$PEER_RDMA_DEV"
	in_peer rdma link add "$PEER_RDMA_DEV" type rxe netdev "$peer_port"
	wait_for 30 rdma_active "$PEER_RDMA_DEV"
	wait_for 30 gid_exists "$RDMA_DEV" "$ADDR4"
}

# on_second_path CMD...
on_second_path() {
	NETDEV=server2 RDMA_DEV=rxe_server2 ADDR4=198.51.100.1 \
		PEER_NETDEV=client2 PEER_RDMA_DEV=rxe_client2 PEER_ADDR4=198.51.100.2 "$@"
}

# follow_recipe NAME ACK_TIMEOUT [SED_COMMAND]: on the client.
follow_recipe() {
	local script

	script=$(example recipes "rule set $1" | sed "s/--ack-timeout 67ms/--ack-timeout $2/; ${3-}")
	defer rule_remove "$1"
	in_peer bash -ec "$script" >/dev/null
}

# outlasts_a_dead_link RULE MS TIMER
outlasts_a_dead_link() { assert_range "$2" "$(<"$RULES/$1/dead_link_ms")" 3600000 "$3, in ms"; }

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
	link_cut
	timed "a read failed" not read_block "$DISK"
	# rxe's word for a send that has run out of retries.
	klog_has "non-flush error status = 12"
	wait_for 60 reconnect_failed "$1"
	link_restore
	timed "the disk was back" wait_for 60 read_block "$DISK"
}

# nvme_over_fabrics ACK_TIMEOUT
nvme_over_fabrics() {
	client_namespace first
	cable plain
	on_second_path cable plain
	nvme_export
	nvme_port 7001 198.51.100.1 4420
	follow_recipe nvme "$1"
	NVME=/sys/class/nvme/nvme0
	defer nvme_disconnect
	defer nvme_disconnect /sys/class/nvme/nvme1
	wait_for 60 nvme_disk
	wait_for 60 test -e "/sys/block/${DISK##*/}/multipath/nvme0c1n1"
	outlasts_a_dead_link nvme $(($(<"$NVME/kato") * 1000 / 2)) "half of --keep-alive-tmo"
	assert_eq "$(cmxctl doctor | grep -c NVMe || true)" 0 "warnings about NVMe"

	on_second_path link_cut
	timed "an idle path was found dead" wait_for 60 file_is /sys/class/nvme/nvme1/state connecting
	is_in_its_class "$DISK"
	on_second_path link_restore
	wait_for 60 file_is /sys/class/nvme/nvme1/state live

	link_cut
	timed "a read had moved to the other path" read_block "$DISK"
	wait_for 60 file_is "$NVME/state" connecting
	on_second_path disk_fails_and_returns nvme
	link_restore
}

# nfs ACK_TIMEOUT VERSION: the client is a container.
nfs() {
	local reader

	client_namespace own
	cable macvlan
	nfs_export /export
	[[ $2 == 3 ]] || nfs_export_root
	head -c 4096 /dev/urandom >/export/file
	# Version 3's locks need a daemon in the client's namespace.
	mkdir -p /etc/nfsmount.conf.d
	printf '[NFSMount_Global_Options]\nLock=False\n' >/etc/nfsmount.conf.d/recipes.conf
	follow_recipe nfs "$1" "s/vers=4.2/vers=$2/"
	defer umount /mnt
	assert_match "$(grep ' /mnt ' /proc/mounts)" "vers=$2,.*proto=rdma.*timeo=([0-9]+)" "the mount"
	outlasts_a_dead_link nfs $((BASH_REMATCH[1] * 100)) timeo
	# Version 4 lets no file be opened in the server's first 90 s.
	read_block /mnt/file
	is_in_its_class /mnt/file
	link_cut
	defer link_restore
	read_block /mnt/file &
	reader=$!
	timed "a reconnect had failed" wait_for 60 reconnect_failed nfs
	link_restore
	timed "the read went on" wait "$reader"
}

has_no_scheduler() { [[ $(<"/sys/block/${1##*/}/queue/scheduler") == *"[none]"* ]]; }

# srp ACK_TIMEOUT
srp() {
	client_namespace own
	cable vlan
	target_load srpt_rs
	backstore_block disk 4
	tpg_add
	lun_add
	acl_add "$(initiator_id 0 "$PEER_RDMA_DEV")"
	unload_module ib_srp
	need_udev
	mkdir -p /etc/udev/rules.d
	follow_recipe srp "$1"
	defer unload_module ib_srp
	# With one channel the kernel picks a scheduler. srp_disk would take it off.
	srp_connect "device=$PEER_RDMA_DEV" "netns=$PEER_NS" ch_count=1
	SCSI_DEV=/sys/class/scsi_device/$SRP_HOST:0:0:0/device
	wait_for 60 find_disk
	wait_for 60 has_no_scheduler "$DISK"
	outlasts_a_dead_link srp $(($(<"$SCSI_DEV/timeout") * 1000)) "the SCSI timeout"
	is_in_its_class "$DISK"
	disk_fails_and_returns srp
}

# The image has the module and its options, and its modprobe loads that first.
initramfs() {
	local directory

	directory=/lib/modules/$(uname -r)
	find_module rdma_cmx
	install -D "$MODULE_FILE" "$directory/updates/rdma_cmx.ko"
	defer depmod
	defer rm "$directory/updates/rdma_cmx.ko" /etc/modprobe.d/rdma_cmx-boot.conf
	depmod
	follow recipes softdep
	echo nvme_rdma >/etc/initramfs-tools/modules
	printf 'MODULES=list\nCOMPRESS=gzip\nCOMPRESSLEVEL=1\n' >/etc/initramfs-tools/conf.d/recipes
	mkinitramfs -o "$TMP/image"
	unmkinitramfs "$TMP/image" "$TMP/root"
	assert_match "$(chroot "$TMP/root" modprobe --show-depends nvme_rdma)" \
		'/rdma_cmx.ko[^ ]* pacing=auto.*/nvme-rdma.ko' "what the image loads"
}

run_tests {nvme_over_fabrics,srp}" "{67ms,537ms} "nfs "{67ms,537ms}" 4.2" "nfs 67ms 3" initramfs
