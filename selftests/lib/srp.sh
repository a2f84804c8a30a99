# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# shellcheck disable=SC2034 # The variables are for the tests.
# shellcheck disable=SC2120 # Most arguments are optional.
#
# The kernel's ib_srp initiator, and I/O through it. Source core.sh and net.sh
# first. The shortest way to a disk:
#
#	srp_rig rxe
#	srp_login
#	fio_verify "$DISK"

# shellcheck source=selftests/lib/lio.sh
source "$SELFTESTS/lib/lio.sh"

# Login options under which one command can carry 8 MiB of scattered pages on rxe.
SRP_LARGE=(max_sect=16384 sg_tablesize=2048)

# unload_tree MODULE: first unloads whatever uses it.
unload_tree() {
	local holder

	for holder in "/sys/module/$1/holders"/*; do
		[[ ! -e $holder ]] || unload_tree "${holder##*/}" || return 1
	done
	unload_module "$1"
}

# Makes rdma_rw register memory for every transfer, as it does on some adapters.
# ib_core takes that only as it loads, so call this before anything else.
force_mr() {
	local devices=(/sys/class/infiniband/*)

	[[ ! -e ${devices[0]} ]] || skip "ib_core cannot be reloaded under ${devices[0]##*/}"
	unload_tree ib_core
	modprobe ib_core force_mr=1
	defer unload_tree ib_core
}

# srp_rig [rxe|force_mr|siw [MIB]]: a device, the target, and one exported disk.
srp_rig() {
	local mode=${1:-rxe}

	[[ $mode != force_mr ]] || force_mr
	rig_loop "${mode/force_mr/rxe}"
	target_load "$CMX_TARGET"
	backstore_block "disk$RIG" "${2:-64}"
	target_export
}

# initiator_load [PARAMETER...]: parameters last until the case ends.
initiator_load() {
	if (($#)); then
		unload_module ib_srp
		load_module ib_srp "$@"
	fi
	need_modules ib_srp sd_mod sg
}

# It is built only for kernels that need it, and stays loaded as ib_srp does.
need_ib_srp_guard() {
	! find_module ib_srp_guard || module_loaded ib_srp_guard || insert_module ib_srp_guard
}

# srp_connect [OPTION=VALUE...]: fails if the login does. Sets SRP_HOST to the
# SCSI host's number. Options go to ib_srp's add_target, except for
#   initiator=NUMBER  who logs in, see initiator_id; by default 0
#   device=NAME       from where; by default RDMA_DEV
#   netns=NAME        in which network namespace; by default the caller's
#   address=ADDRESS   to where; by default ADDR4, or ADDR6 where ib_srpt needs it
# There is one channel, unless ch_count asks for more.
srp_connect() {
	local device=$RDMA_DEV address=$ADDR4 initiator=0 netns='' options=ch_count=1
	local option guid known host file

	[[ $TARGET != ib_srpt || $device != siw* ]] || address=$ADDR6
	for option; do
		case $option in
		initiator=* | device=* | netns=* | address=*) local "$option" ;;
		*) options+=,$option ;;
		esac
	done
	[[ $address != *:* ]] || address=[$address]
	read -r guid <"/sys/module/$TARGET/parameters/srpt_service_guid" || return 1
	printf -v options 'id_ext=%s,ioc_guid=%s,initiator_ext=%016x,dest=%s,%s' \
		"${guid#0x}" "${guid#0x}" "$initiator" "$address:$SRP_PORT" "$options"

	need_modules ib_srp sd_mod sg && need_ib_srp_guard || return 1
	known=(/sys/class/srp_host/*)
	file=/sys/class/infiniband_srp/srp-$device-1/add_target
	if [[ $netns ]]; then
		nsenter --net="/run/netns/$netns" printf %s "$options" >"$file" || return 1
	else
		add_target "$file" "$options" || return 1
	fi
	for host in /sys/class/srp_host/host*; do
		[[ -e $host && " ${known[*]} " != *" $host "* ]] || continue
		SRP_HOST=${host##*/host}
		defer srp_logout "$SRP_HOST"
		return 0
	done
	log "the login left no SCSI host"
	return 1
}

# add_target FILE OPTIONS: an older ib_srp removes the SCSI host before it forgets the
# target, so just after srp_logout it may take the same login for a duplicate.
add_target() {
	local error deadline=$((SECONDS + 20 * PATIENCE))

	until error=$(put "$1" "$2" 2>&1); do
		if [[ $error != *'File exists'* ]] || ((SECONDS > deadline)); then
			echo "$error" >&2
			return 1
		fi
		sleep 0.2
	done
}

# srp_login [OPTION=VALUE...]: srp_connect, then srp_disk for LUN 0.
srp_login() { srp_connect "$@" && srp_disk 0; }

# srp_login_large [OPTION=VALUE...]: for commands of 8 MiB on RDMA_DEV. siw cannot
# register more than 256 pieces of memory for one command, so there ib_srp is
# reloaded to send a descriptor for each piece instead.
srp_login_large() {
	local table=()

	if [[ $RDMA_DEV == siw* ]]; then
		file_is /sys/module/ib_srp/parameters/never_register Y ||
			initiator_load never_register=1
		table=(allow_ext_sg=1)
	fi
	srp_login "${SRP_LARGE[@]}" "${table[@]}" "$@"
	disk_unlimit
}

# srp_refused [OPTION=VALUE...]: the login must fail.
srp_refused() { not srp_connect "$@" 2>/dev/null || fail "the login was accepted: $*"; }

find_disk() {
	local block=("$SCSI_DEV"/block/*) generic=("$SCSI_DEV"/scsi_generic/*)

	DISK=/dev/${block[0]##*/} SG=/dev/${generic[0]##*/}
	# The link to the backing device info shows that the probe is nearly done.
	[[ -b $DISK && -c $SG && -e ${block[0]}/bdi ]]
}

# srp_disk LUN [HOST]: waits for it. Sets DISK, SG and SCSI_DEV, its sysfs directory.
srp_disk() {
	SCSI_DEV=/sys/class/scsi_device/${2:-$SRP_HOST}:0:0:$1/device
	wait_for 60 find_disk || return 1
	await_sd_probe "${2:-$SRP_HOST}:0:0:$1"
	# With a scheduler, a logout can crash ib_srp. See slow/ib_srp_removal.sh.
	put "/sys/block/${DISK##*/}/queue/scheduler" none || return 1
	put "$SCSI_DEV/timeout" $((30 * PATIENCE))
}

# Lifts the block layer's own limit on the size of DISK's commands.
disk_unlimit() {
	local queue=/sys/block/${DISK##*/}/queue
	put "$queue/max_sectors_kb" "$(<"$queue/max_hw_sectors_kb")"
}

# disk_stat reads|read_sectors|writes|write_sectors [DISK]: completed so far.
disk_stat() {
	local disk=${2:-$DISK} reads read_sectors writes write_sectors
	read -r reads _ read_sectors _ writes _ write_sectors _ <"/sys/block/${disk##*/}/stat"
	echo "${!1}"
}

# srp_logout [HOST]: it need not be logged in.
srp_logout() {
	local host=${1:-$SRP_HOST}

	[[ -e /sys/class/scsi_host/host$host ]] || return 0
	put "/sys/class/srp_remote_ports/port-$host:1/delete" 1 2>/dev/null || true
	wait_for 120 test ! -e "/sys/class/scsi_host/host$host"
}

# Makes SRP_HOST reconnect every second, and hold its commands back meanwhile.
srp_patient() {
	local rport=/sys/class/srp_remote_ports/port-$SRP_HOST:1
	put "$rport/reconnect_delay" 1 && put "$rport/fast_io_fail_tmo" 500
}

# srp_aborts: how many commands the initiator has given up on in this case.
srp_aborts() { klog_count 'SRP abort called'; }

# srp_undisturbed [HOST]: no command has timed out and no connection has broken.
srp_undisturbed() {
	local trouble='SRP abort|SRP reset|ib_srp: (failed|reconnect|received DREQ)'
	assert_eq "$(klog_count "host${1:-[0-9]+}: ($trouble)")" 0 "recoveries by the initiator"
}

# I/O

# Every block holds a fresh seed, so that data from an earlier pass does not verify.
FIO=(fio --thread --max-jobs=8 --eta=never --ioengine=libaio --direct=1 --iodepth=64
	--clocksource=clock_gettime --rw=randwrite --verify=crc32c --verify_fatal=1
	--verify_state_save=0 --randrepeat=0)

# fio_verify DISK [FIO_OPTION...]: writes at depth 64, reads back and compares. By
# default 2 MiB in blocks of 512 B to 64 KiB; options with --name define other jobs.
fio_verify() {
	local report=$TMP/fio.$BASHPID jobs=("${@:2}")

	[[ $* == *--bs* ]] || jobs=(--bsrange=512-64k "${jobs[@]}")
	[[ $* == *--name=* ]] || jobs=(--name=verify --size=2m "${jobs[@]}")
	"${FIO[@]}" --filename="$1" "${jobs[@]}" >"$report" 2>&1 && return 0
	log "$(head -n 30 "$report")"
	return 1
}

# fio_verify_whole BYTES COUNT: fio_verify on DISK, each block in a single command.
fio_verify_whole() {
	local before
	before=$(disk_stat writes)

	fio_verify "$DISK" "--bs=$1" "--size=$(($1 * $2))" --iodepth="$2"
	assert_eq $(($(disk_stat writes) - before)) "$2" "commands for $2 blocks of $1 bytes"
	reads_what_is_stored "$1"
}

# reads_what_is_stored BYTES: DISK begins as BACKING does. fio reads a lone block into the
# buffer that it wrote it from, and so misses data that never comes.
reads_what_is_stored() {
	dd if="$BACKING" of="$TMP/stored" bs="$1" count=1 iflag=direct status=none
	disk_holds "$DISK" "$TMP/stored"
}

# load_start DISK [FIO_OPTION...]: writes and verifies until load_finish, and
# returns once that is under way. Sets LOAD.
load_start() {
	spawn "${FIO[@]}" --filename="$1" --name=load --bsrange=512-16k --size=512k \
		--loops=100000000 "${@:2}" >"$TMP/load.${1##*/}" 2>&1
	LOAD=$!
	load_advances "$1"
}

has_reached() { (($(disk_stat "$1" "$3") >= $2)); }

# load_advances DISK: waits until new data has been written and then read.
load_advances() {
	local stat
	for stat in writes reads; do
		wait_for 120 has_reached $stat $(($(disk_stat $stat "$1") + 16)) "$1" && continue
		log "$(head -n 30 "$TMP/load.${1##*/}")"
		return 1
	done
}

# load_finish DISK PID: the load must still be advancing, and have met no error.
load_finish() {
	local report=$TMP/load.${1##*/}

	load_advances "$1" || return 1
	stop "$2"
	[[ $(<"$report") == *'err= 0'* && ! $(<"$report") =~ err=\ ?[1-9]|verify: ]] && return 0
	log "$(head -n 30 "$report")"
	return 1
}

# copy_verify DISK [BYTES [BACKING]]: one write and one read, which costs far less
# than starting fio. With BACKING, also checks what the backstore holds.
copy_verify() {
	local data=$TMP/data.$BASHPID bytes=${2:-65536}

	head -c "$bytes" /dev/urandom >"$data" &&
		dd if="$data" of="$1" bs="$bytes" oflag=direct conv=nocreat status=none &&
		disk_holds "$1" "$data" && { [[ ! ${3-} ]] || disk_holds "$3" "$data"; }
}

# disk_holds DISK FILE: the disk begins with the file's contents.
disk_holds() {
	local flags=()

	[[ ! -b $1 ]] || flags=(iflag=direct)
	dd if="$1" bs="$(stat -c %s "$2")" count=1 "${flags[@]}" status=none | cmp - "$2"
}

# Single commands

# scsi SG_RAW_ARGUMENT...: prints what sg_raw makes of the answer, on one line.
scsi() {
	local answer
	answer=$(sg_raw "$@" 2>&1) || true
	echo "${answer//$'\n'/ }"
}

# scsi_ready [SG]: takes all pending unit attentions. sg_turs would stop at the first.
scsi_ready() { wait_for 30 sg_raw "${1:-$SG}" 0 0 0 0 0 0 >/dev/null 2>&1; }
