#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# cmxctl reload exchanges the modules for the installed ones, and loses no setting.
#
# Loading the modules is most of the cost, so the cases share one host and leave it as it was.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"
. "$(dirname "$0")/../lib/load.sh"
. "$(dirname "$0")/../lib/cmxctl.sh"

MODULES=(rdma_cmx srpt_rs rdma_load)
TARGET_PARAMETERS=("srpt_service_guid=$GUID" srp_max_req_size=8296)
KEPT=/run/rdma-cmx/reload.json

setup() {
	rig_loop rxe
	install_modules
	put_to_use
}

# For modinfo and modprobe, in an overlay.
install_modules() {
	local dir layers=$TMP/layers module

	dir=/lib/modules/$(uname -r)
	mkdir "$layers"
	mount -t tmpfs layers "$layers"
	defer umount "$layers"
	mkdir -p "$layers"/{upper/updates,work}
	for module in "${MODULES[@]}"; do
		! find_module "$module" || cp "$MODULE_FILE" "$layers/upper/updates"
	done
	mount -t overlay -o "lowerdir=$dir,upperdir=$layers/upper,workdir=$layers/work" modules "$dir"
	defer umount --lazy "$dir"
	depmod
}

# Settings of every kind, none of them saved.
put_to_use() {
	exporting srpt_rs "${TARGET_PARAMETERS[@]}"
	rm -f /etc/modprobe.d/module-*.conf
	modprobe rdma_load
	defer unload_module rdma_load
	put "$TPG/attrib/srp_sq_size" 512
	ctl 0 restore - <<-EOT
		version = 2
		host = { retries = 3, pacing = "auto", listen_backlog = 77 }
		rules.far = { destination = "192.0.2.0/24", give_up_after = "3s", tos = 8 }
		rules.near = { destination = "192.0.2.7", retry_count = 2 }
		rules."not yet" = { port = "1-9", tos = "host", enable = false }
	EOT
	BEFORE=$(in_force)
}

in_force() {
	grep -r --exclude=hits . "$KNOBS" "$RULES" "/sys/module/$TARGET/parameters" \
		"$SRPT/discovery_auth" | sort
	configuration
}

all_is_kept() {
	local now

	TARGET=${1:-srpt_rs}
	now=$(in_force)
	[[ $now == "$BEFORE" ]] || fail "the settings: $(diff <(echo "$BEFORE") <(echo "$now"))"
	module_loaded rdma_load
	not test -e "$KEPT"
}

# Changes when a module is loaded again.
instances() { stat -c %i "${MODULES[@]/#//sys/module/}"; }

# edit_installed MODULE FIELD: changes the first character of a field of its modinfo.
edit_installed() {
	local file

	file=$(modinfo -n "$1")
	cp "$file" "$TMP/$1.ko"
	defer reinstall "$1"
	sed -i "s/\\x00$2=./\\x00$2=Z/" "$file"
	assert_match "$(modinfo -F "$2" "$1")" ^Z "$2"
}

reinstall() { cp "$TMP/$1.ko" "$(modinfo -n "$1")"; }

# stand_in_for_rmmod MODULE SCRIPT: runs SCRIPT in place of unloading MODULE.
stand_in_for_rmmod() {
	BIN=$(mktemp -d -p "$TMP")
	cat >"$BIN/rmmod" <<-EOT
		#!/bin/sh
		rmmod=$(type -P rmmod)
		[ "\$1" = $1 ] || exec \$rmmod "\$@"
		$2
	EOT
	chmod +x "$BIN/rmmod"
}

doctor() { OUT=$(cmxctl doctor 2>&1) || true; }

a_new_build_takes_over_under_load() {
	local version before disabled=${TPG%_*}_2

	mkdir "$disabled"
	defer tpg_remove "$disabled"
	put "$disabled/rtpi" 0x77
	put /sys/module/srpt_rs/parameters/max_channels 7
	ctl 0 record on
	defer rmdir "$TRACING/instances/rdma_cmx"
	defer put "$KNOBS/record" 0
	BEFORE=$(in_force) before=$(instances)
	ctl 0 --version
	version=${OUT#cmxctl }
	ctl 0 reload --if-outdated
	says "No module is outdated"

	edit_installed srpt_rs srcversion
	doctor
	assert_match "$OUT" "srpt_rs runs as $version .srcversion [0-9A-F]+., but $version .srcversion Z"
	srp_login
	srp_patient
	load_start "$DISK" --iodepth=8 --size=128k --thinktime=20ms
	ctl 1 reload --if-outdated
	says "at $ADDR4 has a session"
	ctl 0 reload --check
	says "has a session"
	assert_eq "$(instances)" "$before" "the modules"

	ctl 0 reload --force
	assert_eq "$(instances | grep -xF "$before" || true)" "" "modules that were not reloaded"
	wait_for 120 klog_has 'ib_srp: reconnect succeeded'
	load_advances "$DISK"
	load_finish "$DISK" "$LOAD"
	all_is_kept
	assert_eq "$(<"$disabled/rtpi")" 0x77 "the rtpi of a disabled group"
	not test -e "$SETTINGS"
	ctl 0 events
	says "port $SRP_PORT"
	ctl 0 metrics
	says "module_info{module=\"srpt_rs\",version=\"$version\",srcversion=\"Z"
	doctor
	not grep 'cmxctl reload' <<<"$OUT"
}

# refused STATUS TEXT: even by force.
refused() {
	ctl "$1" reload --force
	says "$2"
}

has_more_references() { (($(</sys/module/rdma_cmx/refcnt) > $1)); }

what_is_in_the_way_is_named() {
	local before references

	before=$(instances) references=$(</sys/module/rdma_cmx/refcnt)
	spawn perf stat --all-cpus --event rdma_cmx:rdma_cmx_connection --output /dev/null
	wait_for 60 has_more_references "$references"
	refused 1 "such as perf"
	stop $!
	refused 1 "[$BASHPID] uses rdma_cmx" 3</dev/rdma_cmx

	load_module rdma_cmx_example listen=1 port=1
	serve "" "$ADDR4"
	refused 1 "the module rdma_cmx_example uses rdma_cmx; cmxctl[$SERVER] uses rdma_load"
	stop "$SERVER"
	unload_module rdma_cmx_example

	put "$RULES/near/retry_count" 3
	refused 1 '"near" has edits that are not in force'
	put "$RULES/near/retry_count" 2
	put "$RULES/near/enable" 1

	edit_installed rdma_load cmx_sources
	refused 1 "built from different sources"
	edit_installed srpt_rs version
	refused 1 "the installed srpt_rs is Z"
	ctl 3 reload --resume
	assert_eq "$(instances)" "$before" "the modules"
	all_is_kept
}

a_failed_load_loses_nothing() {
	edit_installed rdma_cmx vermagic
	ctl 3 reload
	says "ib_srpt stands in for srpt_rs"
	serves ib_srpt "srpt_service_guid=$GUID"
	ctl 1 reload
	says "an earlier reload did not finish"
	doctor
	says "cmxctl reload --resume"

	reinstall rdma_cmx
	srp_login
	ctl 1 reload --resume
	says "has a session"
	srp_logout
	ctl 1 save
	says "a reload did not finish"

	# What has been set up since is not undone unsaid.
	modprobe rdma_cmx
	ctl 0 rule set later --port 9
	acl_remove "$ACL"
	ctl 1 reload --resume
	assert_match "$OUT" "rule .later.: remove.*create [^ ]*/acls/${ACL##*/}"
	ctl 0 reload --resume --force
	all_is_kept
}

ib_srpt_does_not_widen_access() {
	put "$ACL/lun_0/write_protect" 1
	defer put "$ACL/lun_0/write_protect" 0
	BEFORE=$(in_force)
	edit_installed srpt_rs vermagic
	ctl 3 reload
	says "ib_srpt may not stand in"
	not module_loaded ib_srpt
	reinstall srpt_rs
	ctl 0 reload --resume
	all_is_kept
}

# a_failed_unload_changes_nothing MODULE
a_failed_unload_changes_nothing() {
	stand_in_for_rmmod "$1" 'echo in use >&2; exit 1'
	PATH=$BIN:$PATH ctl 1 reload
	says "all settings are in force as before"
	all_is_kept
}

a_killed_reload_loses_nothing() {
	# shellcheck disable=SC2016 # The script's.
	stand_in_for_rmmod rdma_cmx '$rmmod "$@"; kill -KILL $PPID'
	PATH=$BIN:$PATH ctl 137 reload
	not module_loaded rdma_cmx
	ctl 0 reload --resume
	all_is_kept
}

# It replaces the target, and so comes last.
ib_srpt_is_left_alone() {
	local before

	target_unload
	start_target ib_srpt "${TARGET_PARAMETERS[@]}"
	target_export
	put "$TPG/attrib/srp_sq_size" 512
	BEFORE=$(in_force)
	srp_login
	before=$(stat -c %i "$TPG")
	ctl 0 reload
	assert_eq "$(stat -c %i "$TPG")" "$before" "the portal group"
	all_is_kept ib_srpt
}

run_tests what_is_in_the_way_is_named a_failed_load_loses_nothing ib_srpt_does_not_widen_access \
	"a_failed_unload_changes_nothing "{rdma_cmx,srpt_rs} a_killed_reload_loses_nothing \
	a_new_build_takes_over_under_load ib_srpt_is_left_alone
