#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# What takes an initiator too long for `make test`: every opcode with every kind of
# buffer, a thousand channels, and a quarter of the memory.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"
. "$(dirname "$0")/../lib/peer.sh"

setup() {
	CMX_TARGET=srpt_rs srp_rig rxe
	backstore_file file 1
	lun_add 1
	BACKING=none
	backstore_add rd_mcp_7000 protected rd_pages=64
	put "$BACKSTORE/attrib/pi_prot_type" 1
	lun_add 2
	peer_identify
	LARGEST=$((32 << 20))
	FITTING=$(awk '/^MemTotal:/ { print int($2 / 4 / 32768) }' /proc/meminfo)
	ulimit -n 8192
	put "$SRPT_PARAMETERS/max_channels" 2048
}

# every_opcode LUN FLAGS: the CDBs ask for nothing, or for one block or 256 bytes,
# wherever their length field is. FLAGS is their second byte.
every_opcode() {
	local opcode rest buffer

	for opcode in {0..255}; do
		for rest in "$2"{,000001,00000000000001,000000000000000000000001}; do
			for buffer in "" in=8 out=8 "out=512 immediate=1"; do
				printf 'command lun=%d cdb=%02x%s %s\n' "$1" "$opcode" "$rest" "$buffer"
			done
		done
	done | cat <(echo "$LOGIN immediate=68") - | srp_peer "$ADDR4" "$SRP_PORT" >"$TMP/answers"
	assert_eq "$(grep -c ^status= "$TMP/answers")" $((256 * 16)) answers
	not grep -E 'excess|overrun' "$TMP/answers"
}

channels_of_one_initiator() {
	defer put "$TPG/attrib/srp_sq_size" 4096
	put "$TPG/attrib/srp_sq_size" 4
	acl_add "$(initiator_id 1)"
	peer_start ""
	expect "" "$LOGIN multi=1 iu=64 receives=2 count=1024 quiet=1"
	expect "rejected reason=0x10006" "$LOGIN multi=1"
	klog_has "refused: it has 1024 channels"
	peer_login "initiator=$(initiator_id 1)"
	# A new login of the first initiator ends them all.
	peer_login
	wait_for 300 channels_are 2
}

inquiry() { echo "command cdb=120000002400 in=$1"; }
has_staged() { (($(channel_sum read_bytes) == $1)); }

# hoard OPTION: a buffer is held for as long as its data waits behind a response that is not taken.
hoard() {
	peer_login "$1" receives=4
	ask stall "command cdb=00 count=8 wait=0 quiet=1" "$(inquiry "$LARGEST") wait=0"
}

hoarders_are_settled() { (($(channel_sum read_bytes) / 36 + $(channel_sum waiting) == FITTING)); }

# However many channels it opens, it waits alone.
bytes_held_for_one_initiator() {
	local i

	wait_for 120 channels_are 0
	acl_add "$(initiator_id 1)"
	peer_start ""
	for ((i = 0; i < FITTING; i++)); do hoard multi=1; done
	wait_for 120 hoarders_are_settled
	assert_range $(($(channel_sum read_bytes) / 36)) $((FITTING / 2)) $((FITTING * 3 / 4)) buffers
	peer_login "initiator=$(initiator_id 1)"
	expect "status=00 in_under=*" "$(inquiry "$LARGEST")"
}

bytes_held_for_all_channels() {
	local i

	wait_for 120 channels_are 0
	# A connection keeps its posted buffers until it is gone.
	wait_for 120 file_is "$STATISTICS/disconnects_waiting" 0
	gated_disk stuck 8
	backstore_on iblock stuck
	lun_add 3
	peer_start ""
	for ((i = 1; i <= FITTING; i++)); do
		acl_add "$(initiator_id "$i")"
		hoard "initiator=$(initiator_id "$i")"
	done
	wait_for 120 has_staged $((FITTING * 36))
	peer_login immediate=80
	peer_ready 3
	expect "status=08*" "$(inquiry "$LARGEST")"
	expect "status=00 in_under=*" "$(inquiry $((1 << 20)))"
	gate_close stuck
	# Immediate data takes no buffer. Behind a command with one, the INQUIRY would wait for that.
	expect "status=28*" "command cdb=2a000000000000000100 out=512 immediate=1 lun=3 aside=1 quiet=1" \
		"$(inquiry "$LARGEST") lun=3"
}

run_tests "every_opcode "{"1 00","2 00","2 20"} channels_of_one_initiator \
	bytes_held_for_one_initiator bytes_held_for_all_channels
