#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Persistent reservations tell initiators apart, and ALUA states reach them.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"

setup() {
	srp_rig rxe 4
	reservations_directory
	acl_add "$(initiator_id 1)"
	srp_login initiator=1
	B=$SG
	srp_login
	A=$SG HOST_A=$SRP_HOST
	scsi_ready "$A"
	scsi_ready "$B"
	head -c 512 /dev/urandom >"$TMP/block"
}

reserve() { sg_persist --no-inquiry --out "${@:2}" "$1"; }
query() { sg_persist --no-inquiry --in "${@:2}" "$1"; }
write_block() { scsi -s 512 -i "$TMP/block" "$1" 2a 0 0 0 0 0 0 0 1 0; }
read_block() { scsi -r 512 -o /dev/null "$1" 28 0 0 0 0 0 0 0 1 0; }

# clear_all SG KEY
clear_all() { scsi_ready "$1" && reserve "$1" --clear "--param-rk=$2"; }

reserve_and_preempt() {
	reserve "$A" --register --param-sark=a
	reserve "$B" --register --param-sark=b
	defer clear_all "$B" b
	reserve "$A" --reserve --param-rk=a --prout-type=1
	assert_match "$(query "$B" --read-reservation)" 'Key=0xa.*Write Exclusive'
	assert_match "$(write_block "$A")" Good
	assert_match "$(write_block "$B")" 'Reservation Conflict'
	assert_match "$(read_block "$B")" Good
	assert_match "$(query "$B" --read-full-status)" 'Key=0xa.*RDMA.*Key=0xb.*RDMA'

	reserve "$B" --preempt-abort --param-rk=b --param-sark=a --prout-type=1
	assert_match "$(scsi "$A" 0 0 0 0 0 0)" 'Unit Attention.*preempted'
	scsi_ready "$A"
	assert_match "$(write_block "$A")" 'Reservation Conflict'
	assert_match "$(write_block "$B")" Good
}

alua_states() {
	local group=$BACKSTORE/alua/default_tg_pt_gp

	defer put "$group/alua_access_state" 0
	scsi_ready "$A"
	assert_match "$(sg_rtpg --decode "$A")" 'active/optimized'

	put "$group/alua_access_state" 2
	assert_match "$(scsi "$A" 0 0 0 0 0 0)" 'Unit Attention.*Asymmetric access state changed'
	assert_match "$(read_block "$A")" 'Not Ready.*standby'
	assert_match "$(sg_rtpg --decode "$A")" 'standby'

	sg_stpg --active --tp=0 "$A"
	assert_eq "$(<"$group/alua_access_state")" 1 "the state that the initiator set"
	scsi_ready "$A"
	assert_match "$(read_block "$A")" Good
}

reservation_outlives_the_login() {
	scsi_ready "$A"
	scsi_ready "$B"
	reserve "$A" --register --param-sark=a
	reserve "$A" --reserve --param-rk=a --prout-type=3
	srp_logout "$HOST_A"
	assert_match "$(read_block "$B")" 'Reservation Conflict'

	srp_login
	scsi_ready
	assert_match "$(write_block "$SG")" Good
	reserve "$SG" --clear --param-rk=a
}

run_tests reserve_and_preempt alua_states reservation_outlives_the_login
