#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# After a reboot the host runs the target module that was chosen, with its options,
# or ib_srpt where that lets nobody do more.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"
. "$(dirname "$0")/../lib/load.sh"
. "$(dirname "$0")/../lib/cmxctl.sh"

setup() {
	rig_loop rxe
	backstore_block disk 4
}

# the_module_comes_back MODULE [PARAMETER=VALUE...]
the_module_comes_back() {
	local options=("srpt_service_guid=$GUID" srp_max_req_size=4148 srpt_srq_size=100 "${@:2}")

	scratch_host
	insert_module rdma_cmx
	start_target "$1" "${options[@]}"
	ctl 0 save
	reboot_host
	# Saving while no target is loaded must not forget it.
	insert_module rdma_cmx
	ctl 0 save
	reboot_host
	ctl 0 restore
	serves "$1" "${options[@]}"
}

defaults_are_not_pinned() {
	local parameters=/sys/module/srpt_rs/parameters derived

	scratch_host
	start_target srpt_rs
	derived=$(<"$parameters/max_channels")
	ctl 0 save
	assert_eq "$(sed '1,/^\[target/d' "$SETTINGS" | cut -d ' ' -f 1 | xargs)" \
		"module rdma_cm_port service_guid"
	put "$parameters/max_channels" 7
	put "$parameters/match_initiator_address" N
	ctl 0 restore --json
	has changed true
	serves srpt_rs "max_channels=$derived" match_initiator_address=Y
	ctl 0 restore --json
	has changed false

	# A value that the operator has pinned stays so, even if it is the default.
	echo "max_channels = $derived" >>"$SETTINGS"
	ctl 0 save --json
	has changed false
}

options_of_ib_srpt_apply() {
	scratch_host
	cp "$PACKAGING/srpt_rs.conf" /etc/modprobe.d
	echo 'options ib_srpt srp_max_req_size=8296 srpt_srq_size=50' >/etc/modprobe.d/options.conf
	settings '[target]' "rdma_cm_port = $SRP_PORT"
	ctl 0 restore
	serves srpt_rs srp_max_req_size=8296 srpt_srq_size=50

	reboot_host
	rm "$SETTINGS"
	modprobe ib_srpt srpt_srq_size=60
	assert_eq "$(cat /sys/module/srpt_rs/parameters/{srp_max_req_size,srpt_srq_size} | xargs)" \
		"8296 60"
}

installing_chooses_nothing() {
	scratch_host
	cp "$PACKAGING/srpt_settings.conf" /etc/modprobe.d
	settings '[host]' 'not toml'
	modprobe ib_srpt srpt_srq_size=60
	assert_eq "$(</sys/module/ib_srpt/parameters/srpt_srq_size)" 60
}

a_faulty_choice_loads_no_other() {
	scratch_host
	cp "$PACKAGING/srpt_settings.conf" /etc/modprobe.d
	settings '[target]' 'module = "srpt_rs"' 'max_channels = many'
	not modprobe ib_srpt 2>/dev/null
	not module_loaded ib_srpt
	klog_has "cmxctl: $SETTINGS:4: "
	ctl 3 status
	says "$SETTINGS:4: "

	settings '[traget]' 'module = "srpt_rs"'
	not modprobe ib_srpt 2>/dev/null
	not module_loaded ib_srpt
}

a_key_that_is_left_out_stays() {
	scratch_host
	echo 'options srpt_rs max_channels=100' >/etc/modprobe.d/options.conf
	start_target srpt_rs max_channels=200
	settings '[target]' "rdma_cm_port = $SRP_PORT"
	ctl 0 restore
	serves srpt_rs max_channels=200
}

# The file is as cmxctl 0.1.0 saved it.
an_old_file_restores_whole() {
	local old=$SELFTESTS/cmxctl/saved-by-0.1.0.toml

	scratch_host
	ctl 0 restore "$old"
	serves srpt_rs "srpt_service_guid=$GUID"
	assert_eq "$(cat "$KNOBS"/{cm_timers,disconnect_timeout_ms} | xargs)" "5 3 30"
	assert_eq "$(cat "$RULES"/*/{device,port,destination} | xargs)" \
		"7 any any 4420 any 1 2001:db8::/32 any any"
	assert_eq "$(cat "$RULES"/*/{cm_response_timeout,max_cm_retries,enable} | xargs)" \
		"30 inherit 22 host 2 host 1 1 0"
	cp "$old" "$SETTINGS"
	ctl 0 set --backlog 8
	ctl 0 save
	reboot_host
	ctl 0 restore
	ctl 0 restore --dry-run "$old"
	assert_eq "$OUT" "host: listen_backlog 8 -> 7"

	# It names no module, so it takes the one that is loaded.
	reboot_host
	insert_module ib_srpt "srpt_service_guid=$GUID"
	ctl 0 restore "$old"
	serves ib_srpt
}

a_bad_target_leaves_the_cm_settings() {
	local line retries=0

	scratch_host
	insert_module ib_srpt srpt_service_guid=0x1111111111111111
	for line in "service_guid = \"$GUID\"" 'max_channels = 0' 'module = srpt_rs' 'nonsense = 1'; do
		settings '[host]' "max_cm_retries = $((++retries))" '[target]' "$line" 'rdma_cm_port = 1'
		ctl 6 restore
		says "the target was not applied: $SETTINGS:5: "
		assert_eq "$(<"$KNOBS"/max_cm_retries)" "$retries"
		not test -d "$SRPT"
	done
}

bad_cm_settings_leave_the_target() {
	local line

	scratch_host
	for line in 'port = 0' 'cm_response_timeout = 500ms' '[rule.b]'; do
		settings '[host]' 'max_cm_retries = 1' '[rules.a]' "$line" \
			'[target]' "rdma_cm_port = $SRP_PORT"
		ctl 7 restore
		says "the CM settings were not applied: $SETTINGS:5: "
		serves srpt_rs
		assert_eq "$(<"$KNOBS"/max_cm_retries)" 15
		put "$SRPT/discovery_auth/rdma_cm_port" 0
	done
}

a_refused_rule_is_undone() {
	local before

	scratch_host
	insert_module rdma_cmx
	ctl 0 rule set kept --port 1
	ctl 0 rule set unnamed --port 2
	ctl 0 rule set z --port 2
	ctl 0 save -
	before=$OUT
	# The last rule cannot be written.
	mount --bind -o ro "$RULES"/z "$RULES"/z
	defer umount "$RULES"/z
	settings '[host]' 'max_cm_retries = 1' '[rules.kept]' 'port = 3' '[rules.new]' '[rules.z]' \
		'port = 3' '[target]' "rdma_cm_port = $SRP_PORT"
	ctl 7 restore
	says "this was undone"
	serves srpt_rs
	ctl 0 save -
	assert_eq "${OUT%%$'\n\n'\[target*}" "$before"
}

a_refused_port_is_undone() {
	scratch_host
	insert_module rdma_cmx
	load_module rdma_load
	serve "" "$ADDR4:$SRP_PORT"
	settings '[host]' 'max_cm_retries = 1' '[target]' "rdma_cm_port = $SRP_PORT" 'max_channels = 7'
	ctl 6 restore
	says "$SETTINGS:5: the kernel refused $SRP_PORT"
	not module_loaded srpt_rs
	assert_eq "$(<"$KNOBS"/max_cm_retries)" 1

	insert_module srpt_rs max_channels=9
	ctl 6 restore
	assert_eq "$(</sys/module/srpt_rs/parameters/max_channels)" 9
}

a_target_in_use_is_not_replaced() {
	scratch_host
	start_target ib_srpt
	target_export
	srp_login
	settings '[target]' 'module = "srpt_rs"'
	ctl 6 restore
	says "cmxctl target switch"
	ctl 0 status
	says "ib_srpt is loaded, but $SETTINGS chooses srpt_rs"
	serves ib_srpt
	copy_verify "$DISK"
	srp_undisturbed
}

a_drop_in_keeps_its_choice() {
	scratch_host
	mkdir "$DROP_INS"
	printf '%s\n' '[target]' 'module = "ib_srpt"' "rdma_cm_port = $SRP_PORT" >"$DROP_INS/a.toml"
	ctl 0 restore
	serves ib_srpt
	ctl 1 target switch srpt_rs
	says "$DROP_INS/a.toml:2 would do this at the next boot"
	serves ib_srpt
}

# Saves the settings, and reboots into a kernel without our modules.
lose_our_modules() {
	ctl 0 save
	reboot_host
	break_module srpt_rs
	break_module rdma_cmx
}

ib_srpt_stands_in() {
	local saved

	scratch_host
	start_target srpt_rs "srpt_service_guid=$GUID" srp_max_req_size=8296 max_channels=7
	target_export
	lose_our_modules
	saved=$(<"$SETTINGS")
	ctl 3 restore
	serves ib_srpt "srpt_service_guid=$GUID" srp_max_req_size=8296
	klog_has 'cmxctl: ib_srpt stands in for srpt_rs'
	ctl 3 status
	says "ib_srpt stands in for srpt_rs"
	# Neither a switch that fails nor a save makes the stand-in the choice.
	ctl 3 target switch srpt_rs
	ctl 0 save
	assert_eq "$(<"$SETTINGS")" "$saved"

	tpg_add "$(port_guid)"
	acl_add 192.0.2.9
	ctl 3 status
	says "ACL 192.0.2.9 of $(port_guid)/tpgt_1 admits nobody"
	target_export
	srp_login
	copy_verify "$DISK"
	srp_logout
	install_module rdma_cmx
	install_module srpt_rs
	wait_for 60 cmxctl restore
	serves srpt_rs max_channels=7
	ctl 0 status
	not grep -q 'stands in' <<<"$OUT"
}

own_address() { tpg_add "$(port_guid)" && acl_add "$ADDR4"; }
closed_group() { tpg_add "" 2 && acl_add "$(initiator_id 1)" && put "$TPG/enable" 0; }
write_protection() { put "$ACL/lun_0/write_protect" 1; }
port_id_zero() { acl_add "$(printf '0x%032d' 0)"; }

stays_closed() {
	ctl 3 restore
	says "ib_srpt may not stand in for srpt_rs, because ACL $1"
	klog_has 'cmxctl: ib_srpt may not stand in'
	# This is what targetctl does next.
	cp "$PACKAGING/srpt_settings.conf" /etc/modprobe.d
	not modprobe ib_srpt 2>/dev/null
	not module_loaded ib_srpt
	ctl 3 status
	says "may not stand in"
}

# ib_srpt_does_not_widen FUNCTION
ib_srpt_does_not_widen() {
	scratch_host
	start_target srpt_rs
	target_export
	$1
	lose_our_modules
	stays_closed "${ACL##*/}"
}

what_only_targetcli_saved_counts() {
	scratch_host
	start_target srpt_rs
	lose_our_modules
	cat >"$SAVECONFIG" <<-EOT
		{"targets": [{"fabric": "srpt", "wwn": "ib.$(port_gid)", "tpgs": [{"node_acls": [{
			"node_wwn": "ib.$(initiator_id | cut -c 3-)",
			"mapped_luns": [{"index": 0, "tpg_lun": 0, "write_protect": true}]}]}]}]}
	EOT
	stays_closed "$(initiator_id)"
	ctl 1 target switch ib_srpt
	ctl 0 target switch ib_srpt --force
	serves ib_srpt
}

run_tests "the_module_comes_back ib_srpt" \
	"the_module_comes_back srpt_rs max_channels=7 match_initiator_address=N ib_cm_on_roce=Y dead_peer_timeout=45 listen_on=rxe0,198.18.0.0/15" \
	defaults_are_not_pinned options_of_ib_srpt_apply installing_chooses_nothing \
	a_faulty_choice_loads_no_other a_key_that_is_left_out_stays an_old_file_restores_whole \
	a_bad_target_leaves_the_cm_settings bad_cm_settings_leave_the_target \
	a_refused_rule_is_undone a_refused_port_is_undone a_target_in_use_is_not_replaced \
	a_drop_in_keeps_its_choice ib_srpt_stands_in \
	"ib_srpt_does_not_widen "{own_address,closed_group,write_protection,port_id_zero} \
	what_only_targetcli_saved_counts
