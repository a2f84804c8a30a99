# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# shellcheck disable=SC2034 # The variables are for the tests.
#
# Conversations with the target through srp_peer, whose actions progs/srp_peer/main.c
# describes. Source core.sh, net.sh and srp.sh first.

# read10 LBA BLOCKS, write10 LBA BLOCKS: the start of a line for srp_peer.
read10() { printf 'command cdb=2800%08x00%04x00 in=%d' "$1" "$2" $(($2 * 512)); }
write10() { printf 'command cdb=2a00%08x00%04x00 out=%d' "$1" "$2" $(($2 * 512)); }

# unmap LBA BLOCKS, write_same LBA BLOCKS: the same.
unmap() {
	printf 'command cdb=42000000000000001800 out=24 fill=0 data=0016001000000000%016x%08x' "$1" "$2"
}
write_same() { printf 'command cdb=4100%08x00%04x00 out=512' "$1" "$2"; }

# pr_out ACTION TYPE KEY ACTION_KEY: PERSISTENT RESERVE OUT.
pr_out() { printf 'command cdb=5f%02x%02x00000000001800 out=24 fill=0 data=%016x%016x' "$@"; }

# extended_copy FROM TO LBA BLOCKS: from the start of one backstore to LBA of another.
extended_copy() {
	local list=0018.0040.00000000.0000001c.00000000 backstore serial

	for backstore in "$1" "$2"; do
		serial=$(<"$backstore/wwn/vpd_unit_serial")
		serial=${serial##* }
		serial=${serial//-/}
		list+=e4000000.01030010.6001405${serial:0:25}.0000000000000200
	done
	printf 'command cdb=830000000000000000000000006c0000 out=108 fill=0 '
	printf 'data=%s0200.0018.0000.0001.0000.%04x.%016x.%016x' "$list" "$4" 0 "$3"
}

# write_pages COUNT OPTION...: ones to the first pages, tagged from 1000 on and set aside.
write_pages() {
	local page line lines=()

	for ((page = 0; page < $1; page++)); do
		printf -v line 'command cdb=2a00%08x00000800 out=4096 tag=%d' $((page * 8)) $((1000 + page))
		lines+=("$line fill=1 immediate=1 aside=1 ${*:2}")
	done
	ask "${lines[@]}"
}

# answers TEXT: how many lines of ANSWER begin so.
answers() { grep -c "^$1" <<<"${ANSWER//; /$'\n'}" || true; }

# peer_identify: sets LOGIN, the line that logs in as initiator 0, and SERVICE_GUID.
peer_identify() {
	read -r SERVICE_GUID <"/sys/module/$TARGET/parameters/srpt_service_guid"
	SERVICE_GUID=${SERVICE_GUID#0x}
	LOGIN="login initiator=$(initiator_id 0) target=$SERVICE_GUID$SERVICE_GUID"
}

# peer_start [ADDRESS]: starts the srp_peer that `ask` talks to. Sets PEER to its PID.
peer_start() {
	local pipe=$TMP/peer.$BASHPID.$RANDOM

	mkfifo "$pipe".{in,out}
	srp_peer "${1:-$ADDR4}" "$SRP_PORT" <"$pipe.in" >"$pipe.out" &
	PEER=$!
	exec {TO_PEER}>"$pipe.in" {FROM_PEER}<"$pipe.out"
	defer stop "$PEER"
}

# ask LINE...: runs the lines. Sets ANSWER to what they print, with "; " between lines.
ask() {
	local line

	printf '%s\n' "$@" "echo text=." >&"$TO_PEER"
	ANSWER=
	while read -r line <&"$FROM_PEER"; do
		[[ $line != . ]] || return 0
		ANSWER+=${ANSWER:+; }$line
	done
	fail "srp_peer has ended at: $*"
}

# expect PATTERN LINE...: the answer must match the glob.
expect() {
	ask "${@:2}"
	# shellcheck disable=SC2053 # It is a pattern.
	[[ $ANSWER == $1 ]] || fail "${*:2}: got '${ANSWER:0:400}', wanted '$1'"
}

# peer_login [OPTION...]: and makes LUN 0 ready.
peer_login() {
	expect "accepted *" "$LOGIN $*"
	peer_ready 0
}

# peer_ready LUN: takes its unit attentions.
peer_ready() {
	ask "command cdb=00 lun=$1"
	while [[ $ANSWER == "status=02 sense=6/"* ]]; do ask "command cdb=00 lun=$1"; done
	assert_eq "$ANSWER" status=00 "TEST UNIT READY"
}

# The bystander is another initiator, which verifies I/O to LUN 0 for as long as it
# lives. It keeps to the blocks from BYSTANDER_LBA on.
BYSTANDER_LBA=100000

bystander_start() {
	local TO_PEER FROM_PEER PEER ACL

	acl_add "$(initiator_id 99)"
	peer_start ""
	peer_login "initiator=$(initiator_id 99)"
	TO_BYSTANDER=$TO_PEER FROM_BYSTANDER=$FROM_PEER
	echo "verify lba=$BYSTANDER_LBA" >&"$TO_BYSTANDER"
}

# Its I/O has been right so far, and one more round is. Then it stays logged in, idle.
bystander_rest() {
	local TO_PEER=$TO_BYSTANDER FROM_PEER=$FROM_BYSTANDER

	ask "verify lba=$BYSTANDER_LBA"
	assert_match "$ANSWER" '^verified rounds=[0-9]+; verified rounds=1$' "the bystander"
}

# The same, but it goes on.
bystander_check() {
	bystander_rest
	echo "verify lba=$BYSTANDER_LBA" >&"$TO_BYSTANDER"
}

# kernel_memory: the KiB that are neither free, nor caches, nor programs' pages.
kernel_memory() {
	awk '/^MemTotal:/ { used += $2 }
		/^(MemFree|Buffers|Cached|AnonPages|SReclaimable):/ { used -= $2 }
		/^ +count:/ { used -= $2 * 4 }
		END { print used }' /proc/meminfo /proc/zoneinfo
}

memory_mark() { MEMORY=$(kernel_memory); }
memory_within() { (($(kernel_memory) - MEMORY <= $1)); }

# memory_check [KIB]: the kernel's memory comes back to about what it was at the mark.
# KASAN holds freed memory back, so with it kmemleak has to be the judge.
memory_check() {
	if [[ -e /sys/kernel/debug/kmemleak ]]; then
		leak_check
	elif ! wait_for 30 memory_within "${1:-3072}"; then
		fail "the kernel holds $(($(kernel_memory) - MEMORY)) KiB more than before"
	fi
}

# An object is reported only when a second scan finds it unchanged. No I/O may be
# running: a scan misses buffers that move from queue to queue under it.
leak_check() {
	local kmemleak=/sys/kernel/debug/kmemleak

	put $kmemleak scan
	put $kmemleak scan
	assert_eq "$(head -n 60 $kmemleak)" "" "leaks"
}
