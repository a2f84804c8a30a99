# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# shellcheck disable=SC2034 # The variables are for the experiments.
#
# Hosts 1 to 4 and a server, host 100, on one bridge. Each is a network namespace
# with an rxe device.

# Ethernet, IPv4, UDP, two transport headers, the MAD and its checksum.
PACKET_BYTES=$((14 + 20 + 8 + 12 + 8 + 256 + 4))
SERVER_ADDRESS=198.18.0.100

on() { nsenter --net="/run/netns/storm$1" "${@:2}"; }
mac() { printf '02:00:00:00:00:%02x' "$1"; }

add_host() {
	ip netns add "storm$1"
	defer ip netns delete "storm$1"
	ip link add "port$1" type veth peer name "eth$1" address "$(mac "$1")" netns "storm$1"
	defer ip link delete "port$1"
	ip link set "port$1" addrgenmode none master switch up
	on "$1" ip -batch - <<-EOF
		link set eth$1 addrgenmode none
		address add 198.18.0.$1/24 dev eth$1
		link set eth$1 up
	EOF
	defer rdma_del "rxe$1"
	on "$1" rdma link add "rxe$1" type rxe netdev "eth$1"
	wait_for 30 rdma_active "rxe$1"
}

# Keeps ARP out of the slow queue.
pin() { on "$1" ip neighbour replace "198.18.0.$2" lladdr "$(mac "$2")" dev "eth$1"; }

add_hosts() {
	local host

	modprobe -a rdma_rxe rdma_ucm
	ip link add switch type bridge
	defer ip link delete switch
	ip link set switch addrgenmode none up
	add_host 100
	for host in {1..4}; do
		add_host "$host"
		pin "$host" 100
		pin 100 "$host"
	done
}

link_idle() { tc -s qdisc show dev port100 | grep -q 'backlog 0b 0p'; }

# impair_link NETEM_ARGUMENT...: what goes to the server, until the case ends.
impair_link() {
	tc qdisc add dev port100 root netem "$@"
	defer tc qdisc delete dev port100 root
}

# slow_link RATE QUEUE: in packets. A QUEUE that is "deep" never drops.
slow_link() { impair_link rate $(($1 * PACKET_BYTES * 8))bit limit "${2/deep/1000000}"; }
