#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A listener on one address outlasts that address's device.
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/cm.sh"

PORT=7100

# listens_on DEVICE
listens_on() {
	rdma resource show cm_id link "$1" | grep LISTEN | grep -qF "src-addr $ADDR4:$PORT"
}

# comes_back_with_its_device rxe|siw
comes_back_with_its_device() {
	rig_loop "$1"
	load_module api_user
	wait_for 30 api bind "$ADDR4:$PORT"
	rdma_del "$RDMA_DEV"
	rdma_add "$RDMA_DEV" "$1" "$NETDEV"
	wait_for 30 listens_on "$RDMA_DEV"
	api connect "$ADDR4:$PORT" 1
	wait_for 30 api_holds 2
}

follows_a_failover() {
	local name

	modprobe bonding max_bonds=0
	rig_names rxe
	ip link add "$NETDEV" type bond mode active-backup
	defer ip link delete "$NETDEV"
	for name in a b; do
		ip link add "$NETDEV$name" type dummy
		defer ip link delete "$NETDEV$name"
		ip link set "$NETDEV$name" master "$NETDEV"
	done
	netdev_commands "$NETDEV" "$ADDR4" "$ADDR6" | ip -batch -
	for name in a b; do
		defer rdma_del "$RDMA_DEV$name"
		rdma_add "$RDMA_DEV$name" rxe "$NETDEV$name"
	done
	load_module api_user
	wait_for 30 api bind "$ADDR4:$PORT"
	listens_on "${RDMA_DEV}a"
	ip link set "$NETDEV" type bond active_slave "${NETDEV}b"
	wait_for 30 listens_on "${RDMA_DEV}b"
}

run_tests "comes_back_with_its_device rxe" "comes_back_with_its_device siw" follows_a_failover
