#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Runs the manual's examples as they are written, on what `make install` installs.
# It changes /usr and /etc, so it is only for a guest. Not part of `make test`.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"
. "$(dirname "$0")/../lib/manual.sh"

# The host that the manual speaks of.
setup() {
	[[ $HOSTNAME == guest ]] || skip "this is not a guest of tools/vm"
	make -s -C "$CHECKOUT" install
	defer make -s -C "$CHECKOUT" uninstall
	PATH=/usr/local/bin:$PATH
	defer unload_module rdma_cmx

	ip link add manual address 52:54:00:12:34:56 up type dummy
	defer ip link delete manual
	ip address add 192.0.2.1/24 dev manual
	defer rdma_del rxe0
	rdma_add rxe0 rxe manual

	null_disk disk 4
	mkdir /dev/vg
	defer rm -r /dev/vg
	ln -s "$BACKING" /dev/vg/disk0
	export DBUS_SYSTEM_BUS_ADDRESS=unix:path=$TMP/bus
	spawn dbus-daemon --session --nofork "--address=$DBUS_SYSTEM_BUS_ADDRESS"
	wait_for 60 test -S "$TMP/bus"
}

timers_and_rules() {
	defer unload_module rdma_cmx
	assert_eq "$(follow cm 'modprobe rdma_cmx')" 3072
	follow cm 'mkdir /sys'
	defer rmdir "$RULES/storage"
	assert_eq "$(<"$RULES/storage/give_up_ms")" 2052
}

remove_target() {
	targetcli clearconfig confirm=true
	remove_dirs "$SRPT"
	unload_module ib_srpt
	unload_module srpt_rs
}

settings() {
	local said

	modprobe rdma_cmx
	defer unload_module rdma_cmx
	said=$(follow cmxctl 'cmxctl set' '#')
	assert_eq "$(tail -n 2 <<<"$said")" "$(example cmxctl 'cmxctl set' | sed -nE 's/^ *([A-Z])/\1/p')"

	follow cmxctl 'rule set'
	example cmxctl '[host]' | cmxctl restore -
	defer remove_target
	defer rmdir "$RULES/far"
	assert_eq "$(<"$KNOBS/cm_timers") $(<"$RULES/far/port")" '17 3 4420'
	follow installing 'cmxctl save'
	defer rm -rf /etc/rdma-cmx
	cmxctl restore --check
	systemctl is-enabled rdma-cmx
}

plan() {
	local written

	written=$(example tuning '$ cmxctl plan' | sed 's/^   //' | grep -v '^\$')
	assert_eq $'\n'"$(follow tuning '$ cmxctl plan' '\$')" "$written"
	modprobe rdma_cmx
	defer unload_module rdma_cmx
	eval "$(grep 'cmxctl set' <<<"$written")"
	assert_eq "$(<"$KNOBS/cm_timers")" '22 3'
}

measuring() {
	local serve

	modprobe rdma_load
	defer unload_module rdma_cmx
	defer unload_module rdma_load
	read -ra serve < <(example tuning 'load serve' | sed -n 's/^ *server# //p')
	spawn "${serve[@]}" >"$TMP/server" 2>&1
	wait_for 60 test -s "$TMP/server"
	follow tuning 'load serve' 'client#'
}

has_disk() { compgen -G '/sys/class/scsi_host/*/device/target*/*/block/*' >/dev/null; }

exporting_and_moving_back() {
	local guid

	defer remove_target
	defer unload_module ib_srp
	guid=$(follow target 'create disk0' | tail -n 1)
	need_modules sd_mod
	guid=${guid#0x} follow target add_target
	wait_for 60 has_disk
	assert_match "$(follow target 'grep . peer' '#')" 'state:live'
	assert_match "$(targetcli sessions detail)" 505400fffe123456

	defer rm -rf /etc/rdma-cmx
	bash -ec "$(example switching 'switch srpt_rs' | sed 's/srpt_rs/ib_srpt/')"
	module_loaded ib_srpt
	follow switching 'switch srpt_rs'
	wait_for 120 grep -qs live "$CHANNELS/1/state"
}

run_tests timers_and_rules settings plan measuring exporting_and_moving_back
