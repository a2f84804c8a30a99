# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# shellcheck disable=SC2034 # The variables are for the tests.
# shellcheck disable=SC2120 # Most arguments are optional.
#
# The target's side: its module, and LIO's objects in configfs. Source core.sh
# first. Everything made here is undone by `defer`, unless it has already gone.
#
#   CMX_TARGET=ib_srpt  runs a test against the kernel's own target instead

: "${CMX_TARGET:=srpt_rs}" "${SRP_PORT:=5555}"
LIO=/sys/kernel/config/target
SRPT=$LIO/srpt
NULLB=/sys/kernel/config/nullb
SRPT_PARAMETERS=/sys/module/srpt_rs/parameters
DEAD_PEER_TIMEOUT=$SRPT_PARAMETERS/dead_peer_timeout

# put FILE VALUE
put() { echo "$2" >"$1"; }

# remove_dirs DIRECTORY...: those that exist.
remove_dirs() {
	local dir
	for dir; do [[ ! -d $dir ]] || rmdir "$dir" || return 1; done
}

# The module

# Both targets register the fabric "srpt", whose directory pins its owner.
target_is_serving() {
	local other=ib_srpt

	[[ $1 == srpt_rs ]] || other=srpt_rs
	[[ -d $SRPT ]] && module_loaded "$1" && ! module_loaded $other &&
		(($(<"/sys/module/$1/refcnt") > 0))
}

# target_load [MODULE [PARAMETER...]]: proves that MODULE serves, and listens on
# SRP_PORT. Sets TARGET to its name.
target_load() {
	TARGET=${1:-$CMX_TARGET}

	[[ ! -d $SRPT ]] || fail "an SRP target is already configured in $SRPT"
	load_module "$TARGET" "${@:2}"
	mkdir "$SRPT"
	defer remove_dirs "$SRPT"
	target_is_serving "$TARGET" || fail "$TARGET is not the module that serves $SRPT"
	put "$SRPT/discovery_auth/rdma_cm_port" "$SRP_PORT"
}

# Removes the whole configuration but the backstores, and then the module.
target_unload() {
	local tpg

	for tpg in "$SRPT"/*/tpgt_*; do tpg_remove "$tpg" || return 1; done
	remove_dirs "$SRPT" && unload_module "$TARGET"
}

# Backstores. Each sets BACKSTORE, its directory, and BACKING, where its data is.

backstore_add() {
	need_modules target_core_iblock target_core_file
	BACKSTORE=$LIO/core/$1/$2
	mkdir -p "$BACKSTORE"
	defer backstore_remove "$BACKSTORE"
	put "$BACKSTORE/control" "$3"
	put "$BACKSTORE/udev_path" "$BACKING"
	put "$BACKSTORE/enable" 1
	put "$BACKSTORE/wwn/vpd_unit_serial" "$(</proc/sys/kernel/random/uuid)"
}

# backstore_remove DIRECTORY: and its HBA, if that is then empty.
backstore_remove() {
	local others

	remove_dirs "$1" || return 1
	others=("${1%/*}"/*/)
	[[ -d ${others[0]} ]] || remove_dirs "${1%/*}"
}

# null_disk NAME MIB [NULL_BLK_ATTRIBUTE=VALUE...]: a block device in memory.
null_disk() {
	local dir=$NULLB/cmx_$1 setting

	[[ -d $NULLB ]] || modprobe null_blk nr_devices=0
	mkdir "$dir"
	defer remove_dirs "$dir"
	for setting in "size=$2" memory_backed=1 irqmode=0 max_sectors=131072 \
		hw_queue_depth=256 "${@:3}" power=1; do
		put "$dir/${setting%%=*}" "${setting#*=}"
	done
	BACKING=/dev/cmx_$1
}

# await_sd_probe H:C:T:L: sd probes in the background, and reads the disk. Binding again fails,
# but only once the probe has sent its last command.
await_sd_probe() { { echo "$1" >/sys/bus/scsi/drivers/sd/bind; } 2>/dev/null || true; }

find_scsi_debug() {
	local disks=(/sys/bus/pseudo/drivers/scsi_debug/adapter0/host*/target*/*/block/*)

	BACKING=/dev/${disks[0]##*/} SCSI_ADDRESS=${disks[0]%/block/*}
	SCSI_ADDRESS=${SCSI_ADDRESS##*/}
	[[ -b $BACKING && -e ${disks[0]}/bdi ]]
}

# scsi_debug_disk [PARAMETER...]: a SCSI disk in memory. Also sets SCSI_ADDRESS, as H:C:T:L.
scsi_debug_disk() {
	need_modules sd_mod
	load_module scsi_debug "$@"
	wait_for 30 find_scsi_debug || return 1
	await_sd_probe "$SCSI_ADDRESS"
}

dm() { dmsetup --noudevsync "$@"; }
dm_device() { echo "/dev/$(dm info -c --noheadings -o blkdevname "$1")"; }

# gated_disk NAME MIB: a null_disk, UNDER, behind a gate that can hold its I/O back.
gated_disk() {
	need_command dmsetup
	need_modules dm_mod
	null_disk "$1" "$2" discard=1
	UNDER=$BACKING
	dm create "cmx_gate_$1" --table "0 $(($2 << 11)) linear $UNDER 0"
	defer dm remove --retry "cmx_gate_$1"
	BACKING=$(dm_device "cmx_gate_$1")
}

gate_open() { dm resume "cmx_gate_$1"; }

gate_close() {
	dm suspend --nolockfs "cmx_gate_$1"
	defer gate_open "$1"
}

# pages_written: how many of the first 128 pages of UNDER are not zeros.
pages_written() {
	echo $(($(dd if="$UNDER" bs=512k count=1 iflag=direct status=none | tr -d '\0' | wc -c) / 4096))
}

# backstore_on iblock|fileio NAME: on BACKING. On fileio, I/O sleeps in the backstore.
backstore_on() {
	local option=udev_path

	[[ $1 == iblock ]] || option=fd_dev_name
	backstore_add "$1_7000" "$2" "$option=$BACKING"
	put "$BACKSTORE/attrib/emulate_tpu" 1 2>/dev/null || true
}

# backstore_block NAME MIB [NULL_BLK_ATTRIBUTE=VALUE...]
backstore_block() {
	null_disk "$@"
	backstore_add iblock_7000 "$1" "udev_path=$BACKING"
}

# backstore_slow NAME MIB MILLISECONDS: every read and write takes that long.
backstore_slow() { backstore_block "$1" "$2" irqmode=2 "completion_nsec=${3}000000"; }

# backstore_file NAME MIB
backstore_file() {
	BACKING=$TMP/$1.img
	defer rm -f "$BACKING"
	backstore_add fileio_7000 "$1" "fd_dev_name=$BACKING,fd_dev_size=$(($2 << 20))"
}

# Registering a reservation key fails unless LIO can write its state to a file.
reservations_directory() {
	local dir
	dir=$(<$LIO/dbroot)/pr

	mkdir -p "$dir"
	mount -t tmpfs reservations "$dir"
	defer umount "$dir"
}

# Names

# port_gid [DEVICE]: 32 hexadecimal digits.
port_gid() {
	local gid
	read -r gid <"/sys/class/infiniband/${1:-$RDMA_DEV}/ports/1/gids/0"
	echo "${gid//:/}"
}

# port_guid [DEVICE]: the other form of a port's name, xxxx:xxxx:xxxx:xxxx.
port_guid() {
	local gid
	read -r gid <"/sys/class/infiniband/${1:-$RDMA_DEV}/ports/1/gids/0"
	echo "${gid:20}"
}

# initiator_id [NUMBER [DEVICE]]: the port ID that `srp_login initiator=NUMBER` sends.
initiator_id() {
	local gid
	gid=$(port_gid "${2-}")
	printf '0x%016x%s\n' "${1:-0}" "${gid:16}"
}

# Portal groups, LUNs and ACLs

# tpg_add [WWN [NUMBER]]: an enabled portal group, by default on RDMA_DEV. Sets TPG.
tpg_add() {
	TPG=$SRPT/${1:-0x$(port_gid "")}/tpgt_${2:-1}
	mkdir -p "$TPG"
	defer tpg_remove "$TPG"
	put "$TPG/enable" 1
}

# tpg_remove DIRECTORY: with all that is in it, and its WWN if that is then empty.
tpg_remove() {
	local item others

	[[ -d $1 ]] || return 0
	for item in "$1"/acls/*; do acl_remove "$item" || return 1; done
	for item in "$1"/lun/lun_*; do lun_remove "$item" || return 1; done
	rmdir "$1" || return 1
	others=("${1%/*}"/tpgt_*)
	[[ -d ${others[0]} ]] || rmdir "${1%/*}"
}

# lun_add [NUMBER [BACKSTORE]]: in TPG, and mapped for the ACLs that it has.
lun_add() {
	local lun=$TPG/lun/lun_${1:-0} acl

	mkdir "$lun"
	defer lun_remove "$lun"
	ln -s "${2:-$BACKSTORE}" "$lun/link"
	for acl in "$TPG"/acls/*; do
		[[ ! -d $acl ]] || lun_map "$lun" "$acl"
	done
}

# lun_map LUN_DIRECTORY ACL_DIRECTORY
lun_map() { mkdir "$2/${1##*/}" && ln -s "$1" "$2/${1##*/}/link"; }

# unlink_luns DIRECTORY...: LUNs or mapped LUNs. targetcli gives links any name.
unlink_luns() {
	local dir link
	for dir; do
		[[ -d $dir ]] || continue
		for link in "$dir"/*; do [[ ! -L $link ]] || unlink "$link" || return 1; done
		rmdir "$dir" || return 1
	done
}

# lun_remove DIRECTORY
lun_remove() { unlink_luns "${1%/lun/*}"/acls/*/"${1##*/}" "$1"; }

# acl_add [NAME]: in TPG, with all its LUNs; by default for initiator 0. Sets ACL.
acl_add() {
	local lun

	ACL=$TPG/acls/${1:-$(initiator_id 0)}
	mkdir "$ACL"
	defer acl_remove "$ACL"
	for lun in "$TPG"/lun/lun_*; do
		[[ ! -d $lun ]] || lun_map "$lun" "$ACL"
	done
}

# acl_remove DIRECTORY
acl_remove() { unlink_luns "$1"/lun_* && remove_dirs "$1"; }

# target_export: BACKSTORE as LUN 0 of RDMA_DEV, for initiator 0.
target_export() {
	tpg_add "" 1
	lun_add 0
	acl_add ""
}

# srpt_rs's view of its channels

CHANNELS=/sys/module/srpt_rs/channels

# channel_values ATTRIBUTE: a line for each channel.
channel_values() {
	local file
	for file in "$CHANNELS"/*/"$1"; do
		[[ ! -e $file ]] || printf '%s\n' "$(<"$file")"
	done
}

# channel_sum ATTRIBUTE
channel_sum() {
	local value sum=0
	for value in $(channel_values "$1"); do sum=$((sum + value)); done
	echo $sum
}

# channel_sum_is ATTRIBUTE VALUE: a condition for wait_for.
channel_sum_is() { (($(channel_sum "$1") == $2)); }

# channels_are COUNT: a condition for wait_for.
channels_are() {
	local dirs=("$CHANNELS"/*/)
	[[ -d ${dirs[0]} ]] || dirs=()
	((${#dirs[@]} == $1))
}

# The threads that one initiator gets for data in a backstore, alone and at the least.
SUBMITTERS=64 ASSURED=4

sleepers() { grep -ls '+srpt_rs_submit' /proc/[0-9]*/comm | wc -l; }

# sleepers_are COUNT: a condition for wait_for.
sleepers_are() { (($(sleepers) == $1)); }

# An adapter with a small send queue: see modules/small_adapter.c

ADAPTER=/sys/module/small_adapter/parameters

# adapter_limit MAX_SEND_WR [ERRNO [NARROW_SGE]]: also resets its count of refusals.
adapter_limit() {
	load_module small_adapter
	put $ADAPTER/max_send_wr "$1"
	put $ADAPTER/error "${2:-12}"
	put $ADAPTER/narrow_sge "${3:-0}"
	put $ADAPTER/refusals 0
}

find_loopback() {
	local generic=(/sys/devices/tcm_loop_0/*/host*/target*/*/scsi_generic/*)
	SG=/dev/${generic[0]##*/} SCSI_ADDRESS=${generic[0]%/scsi_generic/*}
	SCSI_ADDRESS=${SCSI_ADDRESS##*/}
	[[ -c $SG ]]
}

# Sets SG and SCSI_ADDRESS to BACKSTORE, as the kernel's loopback fabric exports it.
export_by_loopback() {
	local tpg=$LIO/loopback/naa.5001405000000001/tpgt_1

	need_modules tcm_loop sg
	mkdir -p "$tpg/lun/lun_0"
	defer remove_dirs "$tpg" "${tpg%/*}" "$LIO/loopback"
	put "$tpg/nexus" naa.5001405000000002
	ln -s "$BACKSTORE" "$tpg/lun/lun_0/link"
	defer unlink_luns "$tpg/lun/lun_0"
	wait_for 30 find_loopback
	await_sd_probe "$SCSI_ADDRESS"
}
