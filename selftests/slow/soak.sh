#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Verified I/O goes on through a random series of faults and changes, and no
# acknowledged write is lost. One of its two LUNs sleeps in each write. A second
# initiator resets them, and on a third the two fence each other. Not part of `make test`.
#
#   CMX_SECONDS  how long to go on (default 1800)
#   CMX_SEED     repeats a series, though not its timing (default: random)
#   CMX_EVENTS   the events to choose from (default: all)
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"

: "${CMX_SECONDS:=1800}" "${CMX_SEED:=$RANDOM}"

EVENTS=(loss delay reorder link_flap device_removal lun_reset host_reset disabling
	shared_receives send_queue_size adapter_size knobs visitor reload stall rival_reset fence fence)
[[ ! $CMX_EVENTS ]] || read -ra EVENTS <<<"$CMX_EVENTS"

# pick VALUE...: sets PICK. A subshell would not move the seeded generator on.
pick() {
	local values=("$@")
	PICK=${values[RANDOM % $#]}
}

# The initiator must never find its ACL without its LUN, or its I/O fails for good.
serve() {
	target_load "$CMX_TARGET" srpt_service_guid=50a4
	tpg_add
	put "$TPG/enable" 0
	lun_add 0 "$STORE"
	lun_add 2 "$BLOCKING"
	lun_add 3 "$ARENA"
	acl_add "$(initiator_id 0 "$PEER_RDMA_DEV")"
	acl_add "$(initiator_id 2 "$PEER_RDMA_DEV")"
	put "$TPG/enable" 1
}

patient_disk() {
	srp_disk "$1"
	put "$SCSI_DEV/timeout" $((10 + 2 * PATIENCE))
	put "$SCSI_DEV"/scsi_disk/*/max_retries -1
}

# Each host's view of the arena is in ARENA_DISKS and ARENA_SGS.
log_in() {
	srp_connect "device=$PEER_RDMA_DEV" "netns=$PEER_NS" initiator=2 queue_size=128
	srp_patient
	RIVAL=$SRP_HOST
	patient_disk 0
	RIVAL_SGS=("$SG")
	patient_disk 2
	RIVAL_SGS+=("$SG")
	patient_disk 3
	ARENA_DISKS=("$DISK") ARENA_SGS=("$SG")

	srp_connect "device=$PEER_RDMA_DEV" "netns=$PEER_NS" ch_count=2 queue_size=32
	srp_patient
	patient_disk 3
	ARENA_DISKS+=("$DISK") ARENA_SGS+=("$SG")
	patient_disk 2
	BLOCKING_DISK=$DISK
	patient_disk 0
}

impaired() {
	link_impair "$@"
	load_advances "$DISK"
	link_restore
}

loss() {
	pick 0.5% 1% 3%
	impaired loss "$PICK"
}

delay() {
	pick 1ms 10ms
	impaired delay "$PICK"
}

# On rxe no connection survives much of this, with either target, so I/O may stand still.
reorder() {
	pick 1% 10%
	klog_tolerate "$RXE_LATE_ACK"
	link_impair delay 5ms 2ms reorder "$PICK"
	sleep 3
	link_restore
}

# The longest outlasts the transport's retries.
link_flap() {
	pick 0.2 2 8
	link_cut
	sleep "$PICK"
	link_restore
}

device_removal() {
	rdma_del "$RDMA_DEV"
	rdma_add "$RDMA_DEV" rxe "$NETDEV"
}

# Either fails if it meets a recovery that is under way.
lun_reset() { sg_reset --device --no-esc "$SG" || true; }
host_reset() { sg_reset --host "$SG" || true; }

rival_reset() {
	pick "${RIVAL_SGS[@]}"
	sg_reset --device --no-esc "$PICK" || true
}

# reserve HOST OPTION...: takes unit attentions first, and outlasts a reconnect.
reserve() { wait_for 60 try_to_reserve "$@"; }
try_to_reserve() {
	scsi_ready "${ARENA_SGS[$1]}" && sg_persist --no-inquiry --out "${@:2}" "${ARENA_SGS[$1]}"
}

arena_contents() { dd if="$ARENA_UNDER" bs=1M count=1 iflag=direct status=none | cksum; }
arena_changes() { [[ $(arena_contents) != "$1" ]]; }

# Either host preempts the other in mid-write, whichever holds the reservation, while the
# disk stalls or not. Nothing lands after the reply.
fence() {
	local winner=$((RANDOM % 2)) holder=$((RANDOM % 2)) keys=(a b) loser writer fencing

	loser=$((!winner))
	reserve 0 --register-ignore --param-sark=a
	reserve 1 --register-ignore --param-sark=b
	reserve "$holder" --reserve "--param-rk=${keys[holder]}" --prout-type=5
	fio --name=loser --filename="${ARENA_DISKS[loser]}" --thread --direct=1 --ioengine=libaio \
		--rw=randwrite --size=1m --iodepth=96 --refill_buffers --time_based --runtime=1h \
		>/dev/null 2>&1 &
	writer=$!
	wait_for 120 arena_changes "$(arena_contents)"

	pick 0 1 3
	((PICK == 0)) || gate_close arena
	sleep "$PICK"
	{
		reserve "$winner" --preempt-abort "--param-rk=${keys[winner]}" \
			"--param-sark=${keys[loser]}" --prout-type=5
		arena_contents >"$TMP/fenced"
	} &
	fencing=$!
	sleep $((PICK * 2))
	gate_open arena
	wait "$fencing"
	stop "$writer"
	assert_eq "$(arena_contents)" "$(<"$TMP/fenced")" "the arena, and what it held at the reply"
	reserve "$winner" --clear "--param-rk=${keys[winner]}"
}

disabling() {
	put "$TPG/enable" 0
	put "$TPG/enable" 1
}

shared_receives() {
	pick 0 1
	put "$TPG/attrib/use_srq" "$PICK"
}

send_queue_size() {
	pick 16 64 4096 65535
	put "$TPG/attrib/srp_sq_size" "$PICK"
	disabling
}

adapter_size() {
	pick 16 40 1000000
	adapter_limit "$PICK"
	disabling
}

knobs() {
	pick '16 15' '18 7' '20 15'
	put "$KNOBS/cm_timers" "$PICK"
	pick 0 10 1000
	put "$KNOBS/disconnect_rate" "$PICK"
}

# Another initiator comes, and loses its LUN and its ACL while it is logged in.
visitor() {
	local ACL DISK SG SCSI_DEV SRP_HOST

	acl_add "$(initiator_id 1 "$PEER_RDMA_DEV")"
	lun_add 1 "$SPARE"
	srp_connect "device=$PEER_RDMA_DEV" "netns=$PEER_NS" initiator=1
	srp_disk 1
	copy_verify "$DISK"
	lun_remove "$TPG/lun/lun_1"
	acl_remove "$ACL"
	srp_logout
}

# The longest outlasts the initiator's timeouts, and ends in its reset of the host.
stall() {
	pick 1 5 $((25 + 2 * PATIENCE))
	gate_close blocking
	sleep "$PICK"
	gate_open blocking
}

reload() {
	put "$TPG/enable" 0
	target_unload
	unload_module rdma_cmx
	serve
}

setup() {
	rig_pair rxe
	link_prepare
	initiator_load
	load_module small_adapter
	backstore_block spare 4
	SPARE=$BACKSTORE
	backstore_slow disk 16 1
	STORE=$BACKSTORE
	gated_disk blocking 8
	backstore_on fileio blocking
	BLOCKING=$BACKSTORE
	reservations_directory
	gated_disk arena 4
	backstore_on fileio arena
	ARENA=$BACKSTORE ARENA_UNDER=$UNDER
}

soak() {
	local count=0 end blocking_load

	log "CMX_SEED=$CMX_SEED"
	RANDOM=$CMX_SEED
	serve
	log_in
	load_start "$BLOCKING_DISK" --iodepth=8 --thinktime=5ms
	blocking_load=$LOAD
	load_start "$DISK" --iodepth=16 --bsrange=512-128k --size=1m --offset_increment=1m \
		--numjobs=2 --group_reporting --thinktime=1ms

	for ((end = SECONDS + CMX_SECONDS; SECONDS < end; count++)); do
		pick "${EVENTS[@]}"
		log "$SECONDS s: $PICK"
		"$PICK"
		load_advances "$DISK"
		load_advances "$BLOCKING_DISK"
		klog_clean
	done
	load_finish "$DISK" "$LOAD"
	load_finish "$BLOCKING_DISK" "$blocking_load"
	log "$count events, $(disk_stat writes) writes, $(disk_stat reads) verified reads"
	# A reload has put the target's undo steps after the initiator's.
	srp_logout
	srp_logout "$RIVAL"
}

run_tests soak
