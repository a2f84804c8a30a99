#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# targetcli drives srpt_rs as it does ib_srpt, and a saved configuration moves
# between the two under a logged-in initiator.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"

SAVED=saveconfig.json

# targetcli takes long to start, so one serves the whole file.
setup() {
	local stores=("$LIO"/core/*/*/udev_path)

	need_command targetcli dbus-daemon
	[[ ! -e ${stores[0]} ]] || skip "restoring would replace this machine's LIO configuration"
	need_modules target_core_mod iscsi_target_mod target_core_iblock
	rig_loop rxe
	null_disk disk 4
	WWN=ib.$(port_gid)

	cd "$TMP"
	export TARGETCLI_HOME=$TMP DBUS_SYSTEM_BUS_ADDRESS=unix:path=$TMP/bus
	spawn dbus-daemon --session --nofork "--address=$DBUS_SYSTEM_BUS_ADDRESS"
	wait_for 60 test -S bus
	mkfifo commands answers
	exec {COMMANDS}<>commands {ANSWERS}<>answers
	spawn run_targetcli
	cli 'set global auto_save_on_exit=false color_mode=false' >/dev/null
}

run_targetcli() { PYTHONUNBUFFERED=1 exec targetcli <commands >answers 2>&1; }

# cli COMMAND...: prints the answers.
cli() {
	local line

	printf '%s\n' "$@" version >&"$COMMANDS"
	while read -r -t $((180 * PATIENCE)) -u "$ANSWERS" line; do
		[[ $line != *'targetcli version'* ]] || return 0
		echo "$line"
	done
	fail "targetcli does not answer"
}

clear_config() { assert_match "$(cli 'clearconfig confirm=true')" 'All configuration cleared'; }
restore() { assert_match "$(cli "restoreconfig $TMP/$SAVED true")" 'Configuration restored from'; }
save() { assert_match "$(cli "saveconfig $TMP/${1:-$SAVED}")" 'Configuration saved'; }

# serve MODULE [PARAMETER...]
serve() {
	target_load "$@"
	defer clear_config
}

configure() {
	local id
	id=$(initiator_id)

	cli refresh "/backstores/block create disk $BACKING" "/srpt create $WWN" \
		"/srpt/$WWN/luns create /backstores/block/disk" \
		"/srpt/$WWN/acls create ib.${id#0x}" "/srpt/$WWN set attribute srp_sq_size=512" \
		>/dev/null
	assert_eq "$(<"$SRPT/0x${WWN#ib.}/tpgt_1/attrib/srp_sq_size")" 512 srp_sq_size
}

# swap_to MODULE: the steps that the manual gives.
swap_to() {
	clear_config
	target_unload
	serve "$1"
	restore
}

identity() { sg_vpd --page=di --hex "$SG" && sg_vpd --page=sn "$SG"; }

there_and_back() {
	local before module

	serve ib_srpt
	configure
	srp_login
	srp_patient
	before=$(identity)
	copy_verify "$DISK"
	cp "$TMP/data.$BASHPID" "$TMP/kept"
	save first.json
	cp first.json "$SAVED"
	load_start "$DISK" --offset=1m --iodepth=8 --size=128k --thinktime=20ms
	# After a failure, the load cannot end while the initiator holds its commands back.
	defer srp_logout

	for module in "$CMX_TARGET" ib_srpt; do
		klog_mark
		swap_to "$module"
		wait_for 120 klog_has 'ib_srp: reconnect succeeded'
		load_advances "$DISK"
		assert_eq "$(identity)" "$before" "the identity on $module"
		disk_holds "$DISK" "$TMP/kept"
		save
		diff first.json "$SAVED"
	done
	load_finish "$DISK" "$LOAD"
}

lists_sessions() {
	local listed

	serve "$CMX_TARGET"
	configure
	assert_match "$(cli sessions)" 'no open sessions'
	srp_login
	assert_match "$(cli sessions)" 'sid: [0-9]+ .*session-state: LOGGED_IN'
	listed=$(cli 'sessions detail')
	assert_match "$listed" "name: ib.$(initiator_id | cut -c 3-)"
	assert_match "$listed" "mapped-lun: 0 backstore: block/disk.*address: $ADDR4"

	srp_logout
	wait_for 30 channels_are 0
	assert_match "$(cli sessions)" 'no open sessions'
}

# As after a reboot in which the adapter is the last to come up.
module_before_device() {
	serve "$CMX_TARGET"
	configure
	save
	clear_config
	target_unload
	rdma_del "$RDMA_DEV"

	serve "$CMX_TARGET"
	restore
	klog_has "srpt_rs: target 0x${WWN#ib.} waits for its port"

	rdma_add "$RDMA_DEV" rxe "$NETDEV"
	srp_login
	copy_verify "$DISK"
}

# targetcli takes only 32 digits for a name. Both hosts have the same port ID.
address_acls_are_saved() {
	local ipv4=${ADDR4%.*}.7 ipv6=${ADDR6%:*}:7 mapped label

	ip address add "$ipv4/24" dev "$NETDEV"
	ip address add "$ipv6/64" dev "$NETDEV" nodad
	# shellcheck disable=SC2086 # A word for each byte.
	printf -v mapped '%020dffff%02x%02x%02x%02x' 0 ${ipv4//./ }
	printf -v label %032d 6
	serve srpt_rs
	cli refresh "/backstores/block create disk $BACKING" "/srpt create $WWN" \
		"/srpt/$WWN/luns create /backstores/block/disk" "/srpt/$WWN/acls create ib.$mapped" \
		"/srpt/$WWN/acls create ib.$label" "/srpt/$WWN/acls tag ib.$label $ipv6" >/dev/null
	save
	swap_to srpt_rs

	assert_match "$(cli "ls /srpt/$WWN/acls")" "o- $ipv6 .*o- ib.$mapped "
	srp_refused
	srp_login "src=$ipv4"
	assert_eq "$(channel_values acl)" "0x$mapped" acl
	srp_logout
	wait_for 30 channels_are 0
	srp_login "address=$ADDR6" "src=[$ipv6]"
	assert_eq "$(channel_values acl)" "0x$label" acl
}

run_tests there_and_back lists_sessions address_acls_are_saved module_before_device
