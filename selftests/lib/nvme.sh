# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# shellcheck disable=SC2034 # The variables are for the tests.
#
# The kernel's own NVMe over RDMA. Both ends live in the first network namespace.
# Source net.sh and lio.sh first.

NVMET=/sys/kernel/config/nvmet
NVME_NQN=nqn.2026-12.com.example:disk

# nvme_export [ADDRESS [PORT]]: a disk of 8 MiB, by default at ADDR4 and 4420.
nvme_export() {
	local subsystem=$NVMET/subsystems/$NVME_NQN

	need_modules nvme_rdma
	# Unloaded afterwards, so that lockdep does not add up the lock orders of two tests.
	load_module nvmet
	load_module nvmet_rdma
	null_disk nvme 8
	mkdir "$subsystem" "$subsystem/namespaces/1"
	defer rmdir "$subsystem/namespaces/1" "$subsystem"
	put "$subsystem/attr_allow_any_host" 1
	put "$subsystem/namespaces/1/device_path" "$BACKING"
	put "$subsystem/namespaces/1/enable" 1
	nvme_port 7000 "${1:-$ADDR4}" "${2:-4420}"
}

# nvme_port ID ADDRESS PORT: a path to that disk.
nvme_port() {
	local port=$NVMET/ports/$1 setting

	mkdir "$port"
	defer rmdir "$port"
	for setting in trtype=rdma adrfam=ipv4 "traddr=$2" "trsvcid=$3"; do
		put "$port/addr_${setting%=*}" "${setting#*=}"
	done
	ln -s "$NVMET/subsystems/$NVME_NQN" "$port/subsystems/disk"
	defer nvme_port_close "$port"
}

# lockdep takes the handler_mutex of nvmet's listener for that of its queues, and so finds a circle
# through nvmet_config_sem if a first command has overtaken the RTU. See kernel-faults.rst.
nvme_port_close() {
	local symbol

	if [[ -e /proc/lockdep ]]; then
		symbol=$(grep -w nvmet_config_sem /proc/kallsyms)
		insert_module lockdep_class "rwsem=0x${symbol%% *}"
	fi
	unlink "$1/subsystems/disk" && unload_module lockdep_class
}

# nvme_connect ADDRESS PORT [OPTION=VALUE...]: with one I/O queue. Fails if the
# connect does. Sets NVME, the controller's directory.
nvme_connect() {
	local options=transport=rdma,nqn=$NVME_NQN,nr_io_queues=1,queue_size=16 fabrics answer=''
	local option

	need_modules nvme_rdma || return 1
	for option in "traddr=$1" "trsvcid=$2" "keep_alive_tmo=$((60 * PATIENCE))" "${@:3}"; do
		options+=,$option
	done
	exec {fabrics}<>/dev/nvme-fabrics
	! echo "$options" >&"$fabrics" || read -r answer <&"$fabrics"
	exec {fabrics}>&-
	[[ $answer =~ instance=([0-9]+) ]] || return 1
	NVME=/sys/class/nvme/nvme${BASH_REMATCH[1]}
	defer nvme_disconnect "$NVME"
}

# nvme_disconnect [DIRECTORY]: it need not be connected.
nvme_disconnect() { [[ ! -e ${1:-$NVME} ]] || put "${1:-$NVME}/delete_controller" 1; }

# nvme_disk: a condition for wait_for. Sets DISK.
nvme_disk() {
	local paths=("$NVME"/nvme*n1) name
	name=${paths[0]##*/}
	# With native multipathing, the path nvme0c1n1 belongs to the disk nvme0n1.
	DISK=/dev/${name%%[cn][0-9]*}n1
	[[ -b $DISK ]]
}
