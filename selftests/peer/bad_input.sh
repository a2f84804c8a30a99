#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Whatever an initiator sends or leaves undone, it gets an SRP error or loses its
# channel. Another initiator's I/O goes on, the disk keeps its data, the log stays
# short, and the kernel gets its memory back.
#
#   CMX_DRIVER=siw  runs this on iWARP
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"
. "$(dirname "$0")/../lib/peer.sh"

# LIO has other codes, for commands that should not have reached it.
INVALID='status=02 sense=5/0e/03*'
SLOW_MS=$((2000 * PATIENCE))
READ=$(read10 0 8)
WRITE=$(write10 0 8)

setup() {
	CMX_TARGET=srpt_rs srp_rig "${CMX_DRIVER:-rxe}"
	backstore_slow slow 8 $SLOW_MS
	lun_add 1
	peer_identify
	bystander_start
	expect_disk "$WRITE seed=1" status=00
	resources_mark
	memory_mark
}

# expect_disk LINE ANSWER: from an initiator of its own, which then leaves.
expect_disk() {
	assert_match "$(printf '%s\n' "$LOGIN" "command cdb=00 count=2" "$1" |
		srp_peer "$ADDR4" "$SRP_PORT")" "$2\$"
	wait_for 60 channels_are 1
}

survives() {
	peer_start ""
	"$@"
	stop "$PEER" KILL
	# The CM resends its reply to an abandoned login for 66 s.
	wait_for 120 channels_are 1
	bystander_check
}

closes() { expect "accepted *; closed" "$LOGIN immediate=68" "$@" closed; }

# The command fails, and the channel is none the worse.
refuses() {
	expect "$INVALID" "$1"
	[[ $1 != *" in="* ]] || assert_match "$ANSWER" 'data=(\(ee\*[0-9]+\))?$' "$1"
}

short_units() {
	closes "raw bytes="
	closes "raw bytes=02"
	closes "raw bytes=02 length=47"
	closes "raw bytes=01 length=47"
}

# It takes a receive without filling it, so it must not reach the parser. siw has none.
write_in_place_of_a_unit() {
	closes "raw bytes= as_write=1"
	wait_for 30 klog_has 'its connection failed'
}

# srp_peer also says "closed" when only its own queue pair has failed.
oversized_units() {
	closes "raw bytes=02 length=16384"
	closes "raw bytes=02 length=65536"
	wait_for 30 channels_are 1
}

unknown_units() {
	local type
	# A login, a logout, answers to what was never asked, a target's units, nothing at all.
	for type in 00 03 41 42 80 c1 ff; do closes "raw bytes=$type length=64"; done
}

# The channel then closes about when the CM hears that the login is complete.
bad_unit_straight_after_the_login() {
	for _ in {1..50}; do closes "raw bytes=ff length=64"; done
	for _ in {1..50}; do ask "$LOGIN" "command cdb=00 wait=0" disconnect; done
	wait_for 30 file_is "$STATISTICS/disconnects_waiting" 0
	wait_for 30 channels_are 1
}

bad_logins() {
	expect "rejected reason=0x10000" "$LOGIN set=11:ff"
	expect "rejected reason=0x10002" "$LOGIN iu=0"
	expect "rejected reason=0x10002" "$LOGIN iu=0x80000000"
	# RoCE pads a short request with zeros.
	expect "rejected reason=0x1000[02]" "$LOGIN length=0"
	expect "rejected reason=0x1000[03]" "$LOGIN length=40"
	expect "accepted * flags=0x00" "$LOGIN immediate=65535"
}

# In a command, the format is at 5 and the counts at 6 and 7. A direct descriptor has its
# address at 48, its key at 56 and its length at 60. An indirect one has those for its
# table, then the total at 64 and the list at 68.
lying_descriptors() {
	local io credits

	peer_login
	ask credits
	credits=$ANSWER
	for io in "$READ" "$WRITE"; do
		refuses "$io length=48"
		refuses "$io length=63"
		refuses "$io set=31:fc"
		refuses "$io set=5:11"
		refuses "$io set=5:f0"
		refuses "$io set=5:03"
		refuses "$io set=60:ffffffff"
		refuses "$io set=48:fffffffffffffff0"

		refuses "$io pieces=4 length=67"
		refuses "$io pieces=4 length=131"
		refuses "$io pieces=4 set=6:ffff set=60:00000ff0"
		refuses "$io pieces=4 set=60:00000000"
		refuses "$io pieces=4 set=60:00000041"
		refuses "$io pieces=4 set=60:fffffff0"
		refuses "$io pieces=4 set=64:00000000"
		refuses "$io pieces=4 set=64:00000e00"
		refuses "$io pieces=4 set=64:00001200"
		refuses "$io pieces=4 set=64:ffffffff"
		refuses "$io pieces=2 set_table=12:00000000 set_table=28:00001000"
		# These add up to the total in 32 bits.
		refuses "$io pieces=2 set_table=12:80000800 set_table=28:80000800"

		# The same lies in a table that the target has to fetch.
		refuses "$io pieces=4 listed=1 set_table=60:00000000"
		refuses "$io pieces=4 listed=1 set_table=60:00000401"
		refuses "$io pieces=4 listed=0 set_table=12:80000400 set_table=28:80000400"
		refuses "$io pieces=4 listed=0 set_table=48:ffffffffffffffff"
	done
	expect "$credits; status=00 data=right" credits "$READ seed=1"
}

lying_immediate_data() {
	peer_login
	refuses "$WRITE set=5:30 set=48:00001000 length=4200"
	peer_login immediate=68
	refuses "$WRITE immediate=1 length=51"
	refuses "$WRITE immediate=1 length=4163"
	refuses "$WRITE immediate=1 set=48:00001001"
	refuses "$WRITE immediate=1 set=48:ffffffe0"
	refuses "$WRITE immediate=1 set=31:14"
	expect "status=00 data=right" "$READ seed=1"
}

# A CDB that says it is longer than the unit that carries it.
lying_cdb() {
	peer_login
	refuses "command cdb=7f000000000000fc.0009 in=512"
	refuses "command cdb=7f00000000000018.000b out=512"
}

wrong_keys() {
	local io lie

	for io in "$READ" "$WRITE"; do
		for lie in set=56:00abcdef set=48:0000000000001000 "pieces=4 set_table=40:00abcdef" \
			"pieces=4 listed=1 set=56:00abcdef"; do
			expect "accepted *; closed" "$LOGIN" "$io $lie"
		done
		wait_for 30 channels_are 1
	done
	peer_login
	expect "status=00 data=right" "$READ seed=1"
}

duplicate_tags() {
	local lba

	peer_login
	expect "" "$READ seed=1 tag=7 count=32 quiet=1"
	peer_ready 1
	# LIO aborts one of these. The others' responses must not come after the reply. Writes to
	# the same block would not all get to LIO.
	for lba in 0 1 2 3; do
		ask "$(write10 "$lba" 1) lun=1 tag=1000 wait=0 quiet=1" "idle ms=100"
	done
	expect "*task code=[05]" "task function=1 victim=1000 lun=1"
	expect status=00 "idle ms=200" "command cdb=00"
}

beyond_its_credits() {
	peer_login
	peer_ready 1
	expect "*closed" "$(read10 0 1) lun=1 count=250 overdraw=1 quiet=1"
}

task_management_for_anything() {
	local function

	peer_login
	for function in 0 3 0x10 0x80 0xff; do
		expect "task code=4" "task function=$function"
	done
	expect "task code=5" "task function=1 victim=0xffffffffffffffff"
	expect "task code=5" "task function=1 victim=9 tag=9"
	expect "task code=5" "task function=1 set=20:ffffffffffffffff"
	expect "task code=5" "task function=8 lun=200"
	expect "" "task function=8 lun=1 count=150 quiet=1"
	# It leaves with some unanswered.
	ask "task function=8 lun=1 count=100 wait=0 quiet=1" disconnect
}

# The target's responses find no buffer, for as long as the initiator likes.
stops_reading() {
	peer_login receives=4
	ask stall "$READ count=100 wait=0 quiet=1" "idle ms=200"
	bystander_check
	# It cannot hold up its own removal, which must not be left to the keepalive.
	defer put "$DEAD_PEER_TIMEOUT" "$(<"$DEAD_PEER_TIMEOUT")"
	put "$DEAD_PEER_TIMEOUT" 86400
	acl_remove "$ACL" &
	wait_for 60 channels_are 1
	wait $!
	mkdir "$ACL"
	lun_map "$TPG/lun/lun_0" "$ACL"
	lun_map "$TPG/lun/lun_1" "$ACL"
}

stops_mid_login() {
	ask "$LOGIN multi=1 wait=0 count=8"
	wait_for 60 channels_are 9
	bystander_check
	# A proper login replaces them.
	peer_login
	wait_for 60 channels_are 2
	ask "$LOGIN multi=1 wait=0" disconnect "$LOGIN multi=1 wait=0 count=4"
}

dies_with_commands_in_flight() {
	peer_login
	peer_ready 1
	ask "$(read10 0 8) lun=1 count=16 wait=0" "$(write10 64 256) count=16 wait=0 quiet=1" \
		"$(read10 64 256) pieces=8 listed=0 count=16 wait=0 quiet=1"
}

# Its adapter stops answering, and no disconnect is ever sent.
vanishes() {
	# rxe takes the usual seven retries to mean for ever.
	peer_login receives=4 retries=3
	ask stall "$READ count=4 quiet=1" "$READ count=16 wait=0" "idle ms=200" mute
	wait_for 60 channels_are 1
	# This case runs first, so the log's rate limit cannot hide the line.
	[[ $RDMA_DEV == siw* ]] || klog_has 'connection failed'
}

floods_the_log() {
	local start=$SECONDS

	peer_login
	ask "$WRITE length=50 count=300" "$LOGIN iu=1 count=40"
	# Two causes, with ten lines each in five seconds.
	assert_range "$(klog | wc -l)" 2 $((20 * ((SECONDS - start) / 5 + 2))) "lines in the log"
}

nothing_is_left() {
	expect_disk "$READ seed=1" "status=00 data=right"
	resources_check
	bystander_rest
	memory_check
}

ONLY_ON_RXE=("survives write_in_place_of_a_unit")
[[ $CMX_DRIVER != siw ]] || ONLY_ON_RXE=()

run_tests "survives "{vanishes,bad_unit_straight_after_the_login} "${ONLY_ON_RXE[@]}" \
	"survives "{short_units,oversized_units,unknown_units,bad_logins} \
	"survives "{lying_descriptors,lying_immediate_data,lying_cdb,wrong_keys,duplicate_tags} \
	"survives "{beyond_its_credits,task_management_for_anything,stops_reading,stops_mid_login} \
	"survives "{dies_with_commands_in_flight,floods_the_log} nothing_is_left
