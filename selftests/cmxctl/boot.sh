#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The target comes up as it was saved, in any order of the adapter, its address,
# cmxctl restore and targetctl restore.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"
. "$(dirname "$0")/../lib/load.sh"
. "$(dirname "$0")/../lib/cmxctl.sh"

OPTIONS=("srpt_service_guid=$GUID" srp_max_req_size=8296)

setup() {
	local stores=("$LIO"/core/*/*/udev_path)

	need_command targetctl udevadm
	[[ ! -e ${stores[0]} ]] || skip "restoring would replace this machine's LIO configuration"
	rig_loop rxe
	backstore_block disk 4
	scratch_host
	start_target srpt_rs "${OPTIONS[@]}"
	target_export
	ctl 0 save "$TMP/saved"
	targetctl save
	defer power_off
}

power_off() {
	local store

	reboot_host
	for store in "$LIO"/core/*_*/disk; do backstore_remove "$store"; done
	rdma_del "$RDMA_DEV"
	ip -4 address flush dev "$NETDEV"
}

address() { ip address add "$ADDR4/24" dev "$NETDEV"; }
cmx() { ctl 0 restore; }
lio() { targetctl restore; }
stock() { start_target ib_srpt "${OPTIONS[@]}"; }
switch() { ctl 0 target switch srpt_rs; }

# The guests have no systemd, so this starts the unit that udev would ask it for.
adapter() {
	local wanted command

	rdma_add "$RDMA_DEV" rxe "$NETDEV"
	[[ $RULES_INSTALLED ]] && module_loaded ib_srpt || return 0
	wanted=$(udevadm test "/sys/class/infiniband/$RDMA_DEV" 2>/dev/null)
	assert_match "$wanted" 'rdma-cmx-adapter@([0-9a-f:]+)\.service'
	read -ra command < <(sed -n "s|^ExecStart=@BINDIR@/\(.*\)%i|\1${BASH_REMATCH[1]}|p" \
		"$PACKAGING/rdma-cmx-adapter@.service")
	"${command[@]}"
}

# boot MODULE installed|bare STEP...: bare is without the rules for modprobe and udev.
boot() {
	local step

	power_off
	sed "s/srpt_rs/$1/" "$TMP/saved" >"$SETTINGS"
	RULES_INSTALLED=${2/bare/}
	if [[ $RULES_INSTALLED ]]; then
		cp "$PACKAGING/srpt_settings.conf" /etc/modprobe.d
		defer rm /etc/modprobe.d/srpt_settings.conf
		install -D -m 644 -t /run/udev/rules.d "$PACKAGING/90-rdma-cmx.rules"
		defer rm /run/udev/rules.d/90-rdma-cmx.rules
	fi
	for step in "${@:3}"; do $step; done
	serves "$1" "${OPTIONS[@]}"
	srp_login
	copy_verify "$DISK" 4096 "$BACKING"
}

# a_closed_target_opens MODULE ARGUMENT...: targetctl restore meets no module, and is not repeated.
a_closed_target_opens() {
	power_off
	cp "$TMP/saved" "$SETTINGS"
	echo 'no_fallback = "it is unsafe"' >>"$SETTINGS"
	cp "$PACKAGING/srpt_settings.conf" /etc/modprobe.d
	defer rm /etc/modprobe.d/srpt_settings.conf
	break_module srpt_rs
	address
	rdma_add "$RDMA_DEV" rxe "$NETDEV"
	lio
	not test -d "$SRPT"
	install_module srpt_rs 'modprobe rdma_cmx &&'
	# The operator tries the repaired module first.
	[[ $* != *"switch srpt_rs" ]] || modprobe srpt_rs
	ctl 0 "${@:2}"
	serves "$1" "${OPTIONS[@]}"
	[[ $1 == ib_srpt ]] || grep -q no_fallback "$SETTINGS"
	srp_login
	copy_verify "$DISK" 4096 "$BACKING"
}

run_tests \
	"boot srpt_rs installed address adapter cmx lio" \
	"boot srpt_rs installed adapter address lio cmx" \
	"boot srpt_rs installed cmx adapter lio address" \
	"boot srpt_rs installed cmx lio adapter address" \
	"boot srpt_rs installed lio adapter address cmx" \
	"boot srpt_rs installed lio cmx address adapter" \
	"boot srpt_rs bare adapter lio cmx address" \
	"boot srpt_rs bare lio cmx address adapter" \
	"boot srpt_rs bare stock lio switch adapter address" \
	"boot ib_srpt bare address adapter lio cmx" \
	"boot ib_srpt installed cmx lio adapter address" \
	"boot ib_srpt installed lio address adapter cmx" \
	"a_closed_target_opens srpt_rs "{restore,"target switch srpt_rs"} \
	"a_closed_target_opens ib_srpt target switch ib_srpt --force"
