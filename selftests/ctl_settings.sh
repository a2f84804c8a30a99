#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# cmxctl changes, saves and restores the kernel's settings, all or nothing.
. "$(dirname "$0")/lib/core.sh"
. "$(dirname "$0")/lib/net.sh"
. "$(dirname "$0")/lib/load.sh"

remove_rules() { find "$RULES" -mindepth 1 -maxdepth 1 -exec rmdir {} +; }

fresh() {
	load_module rdma_cmx
	defer remove_rules
}

missing_things_are_named() {
	ctl 3 status
	says "modprobe rdma_cmx"
	fresh
	OUT=$(unshare -m sh -c 'umount -l /sys/kernel/config; cmxctl status; echo "status $?"' 2>&1)
	says "configfs is not mounted"
	says "status 3"
	OUT=$(setpriv --reuid=65534 --regid=65534 --clear-groups \
		sh -c 'cmxctl set --retries 1; echo "status $?"' 2>&1)
	says "run cmxctl as root"
	says "status 4"
	ctl 3 load serve 192.0.2.1
	says "modprobe rdma_load"
}

durations_become_codes() {
	fresh
	ctl 0 set --timeout 500ms --retries 3 --disconnect-timeout 1min
	says "timeout code 17 (512 ms) and 3 retries; the accepting side gets code 18"
	assert_eq "$(<"$KNOBS"/cm_timers) $(<"$KNOBS"/disconnect_timeout_ms)" "17 3 60000"
	ctl 0 rule set far --destination 192.0.2.9/24 --timeout 16s --json
	has give_up_ms "$(<"$RULES"/far/give_up_ms)"
	assert_eq "$(cd "$RULES"/far && cat destination cm_response_timeout enable | xargs)" \
		"192.0.2.0/24 22 1"
	ctl 0 rule disable far
	ctl 0 status --json
	has rules enable false
	has settings wait_per_try_ms "$(<"$KNOBS"/wait_per_try_ms)"
	ctl 0 rule remove far
	ctl 3 rule remove far
}

a_saved_file_brings_everything_back() {
	fresh
	ctl 0 set --timeout-code 12 --backlog 7 --disconnect-rate 0
	ctl 0 rule set 'a "b"' --device 7 --port 4420 --retries 2
	mkdir "$RULES"/off
	ctl 0 save "$TMP/new/saved"
	remove_rules
	unload_module rdma_cmx
	insert_module rdma_cmx
	mkdir "$RULES"/stranger
	ctl 0 restore "$TMP/new/saved"
	assert_eq "$(cat "$KNOBS"/{cm_timers,listen_backlog} "$RULES"/*/{port,enable} | xargs)" \
		"12 15 7 4420 any 1 0"
	ctl 0 save -
	assert_eq "$OUT" "$(<"$TMP/new/saved")"
	echo 5 >"$RULES/a \"b\"/port"
	ctl 1 save "$TMP/new/saved"
	says "edits that are not in force"
}

# The last step fails, as the target's port is taken.
a_refused_value_undoes_the_restore() {
	local before guid

	fresh
	rig_loop
	load_module rdma_load
	load_module srpt_rs srpt_service_guid=0x0002c90300a1b2c0
	serve "" "$ADDR4:5555"
	ctl 0 rule set kept --port 1
	ctl 0 rule set unnamed --port 2
	ctl 0 save -
	before=$OUT guid=$(</sys/module/srpt_rs/parameters/srpt_service_guid)
	says "service_guid = \"$guid\""
	printf '%s\r\n' 'version = 1' '[host]' 'max_cm_retries = 1' '[rules.kept]' 'port = 3' \
		'[rules.new]' '[target]' 'rdma_cm_port = 5555' >"$TMP/file"
	ctl 1 restore "$TMP/file"
	says "$TMP/file:8: the kernel refused 5555"
	says "nothing was changed"
	ctl 0 save -
	assert_eq "$OUT" "$before"

	stop "$SERVER"
	ctl 0 restore "$TMP/file"
	defer rmdir /sys/kernel/config/target/srpt
	ctl 0 status --json
	has target module srpt_rs
	has target rdma_cm_port 5555
	echo 'service_guid = "0x1111111111111111"' >>"$TMP/file"
	ctl 1 restore "$TMP/file"
	says "file:9: srpt_rs is loaded with service GUID $guid"
}

# devices_are_found TYPE TRANSPORT MAX_QP_WR
devices_are_found() {
	fresh
	MTU=1500 rig_loop "$1"
	rdma dev set "$RDMA_DEV" name renamed
	defer rdma_del renamed
	ctl 0 devices "$NETDEV" --json
	has name renamed
	has transport "$2"
	has netdev_mtu 1500
	has rdma_mtu 1024
	has max_qp_wr "$3"
}

run_tests missing_things_are_named durations_become_codes a_saved_file_brings_everything_back \
	a_refused_value_undoes_the_restore "devices_are_found rxe RoCE 1048576" \
	"devices_are_found siw iWARP 32768"
