# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The kernel's own NFS over RDMA: a server here, and a client at the far end of
# a rig_pair. Source net.sh and lio.sh first.

NFS_PORT=20049
NFSD=/proc/fs/nfsd

rpc_serves() { rpcinfo -T tcp 127.0.0.1 "$1" &>/dev/null; }

# nfs_export [DIRECTORY]: a new and empty one, NFS_EXPORT, for PEER_ADDR4.
nfs_export() {
	need_command rpcbind rpcinfo rpc.mountd exportfs mount.nfs
	need_modules nfsd nfsv3 rpcrdma
	NFS_EXPORT=${1:-$TMP/export} NFS_MOUNT=$TMP/mount
	mkdir "$NFS_EXPORT" "$NFS_MOUNT"
	defer rmdir "$NFS_EXPORT" "$NFS_MOUNT"
	mount -t tmpfs export "$NFS_EXPORT"
	defer umount "$NFS_EXPORT"
	[[ -e $NFSD/threads ]] || { mount -t nfsd nfsd $NFSD; defer umount $NFSD; }
	file_is $NFSD/threads 0 || fail "an NFS server is already running"

	if ! rpc_serves rpcbind; then
		mkdir -p /run/rpcbind
		spawn rpcbind -f
		wait_for 60 rpc_serves rpcbind
	fi
	exportfs -i -o rw,fsid=7000,insecure,no_root_squash,no_subtree_check "$PEER_ADDR4:$NFS_EXPORT"
	defer exportfs -u "$PEER_ADDR4:$NFS_EXPORT"
	spawn rpc.mountd --foreground --no-udp 2>/dev/null
	put $NFSD/portlist "rdma $NFS_PORT"
	put $NFSD/threads 1
	defer put $NFSD/threads 0
	wait_for 60 rpc_serves mountd
}

# nfs_export_root: lets version 4 reach NFS_EXPORT, as the guests' own root cannot be exported.
nfs_export_root() {
	local root=$TMP/root

	need_modules nfsv4
	mkdir "$root"
	defer rmdir "$root"
	mount -t tmpfs root "$root"
	defer umount --recursive --lazy "$root"
	mkdir -p "$root$NFS_EXPORT"
	mount --bind "$NFS_EXPORT" "$root$NFS_EXPORT"
	exportfs -i -o rw,fsid=0,insecure,no_root_squash,no_subtree_check "$PEER_ADDR4:$root"
	defer exportfs -u "$PEER_ADDR4:$root"
	exportfs -i -o rw,fsid=7001,insecure,no_root_squash,no_subtree_check \
		"$PEER_ADDR4:$root$NFS_EXPORT"
	defer exportfs -u "$PEER_ADDR4:$root$NFS_EXPORT"
}

# nfs_mount [OPTIONS]: version 3, on NFS_MOUNT.
nfs_mount() {
	in_peer mount.nfs -n "$ADDR4:$NFS_EXPORT" "$NFS_MOUNT" \
		-o "vers=3,proto=rdma,port=$NFS_PORT,mountproto=tcp,nolock,retry=0${1:+,$1}"
	defer nfs_unmount
}

# nfs_unmount: it need not be mounted.
nfs_unmount() { [[ $(</proc/mounts) != *" $NFS_MOUNT "* ]] || umount -ci "$NFS_MOUNT"; }
