# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# shellcheck disable=SC2034 # The rigs' variables are for the tests.
#
# Software RDMA devices on private links. Source core.sh first. Everything made
# here is undone by `defer`.

# Picks names and addresses that no other rig has, from the ranges reserved for
# benchmarks and documentation.
rig_names() {
	RIG=0
	while [[ -e /sys/class/net/cmx$RIG ]]; do ((++RIG)); done
	NETDEV=cmx$RIG RDMA_DEV=$1_cmx$RIG
	ADDR4=198.18.$RIG.1 ADDR6=2001:db8:c:$RIG::1
	PEER_ADDR4=198.18.$RIG.2 PEER_ADDR6=2001:db8:c:$RIG::2
}

# netdev_commands NETDEV ADDR4 ADDR6: input for `ip -batch`.
netdev_commands() {
	echo "link set $1 mtu ${MTU:-9000} addrgenmode none"
	echo "address add $2/24 dev $1"
	echo "address add $3/64 dev $1 nodad"
	echo "link set $1 up"
}

rdma_active() { [[ $(<"/sys/class/infiniband/$1/ports/1/state") == *ACTIVE ]]; }

# rdma_add NAME rxe|siw NETDEV
rdma_add() {
	need_modules "${2/rxe/rdma_rxe}" rdma_ucm &&
		rdma link add "$1" type "$2" netdev "$3" && wait_for 30 rdma_active "$1"
}

# rdma_del NAME: it need not exist.
rdma_del() { [[ ! -e /sys/class/infiniband/$1 ]] || rdma link delete "$1"; }

# rig_loop [rxe|siw]: one device, whose users talk to each other.
# Sets NETDEV, RDMA_DEV, ADDR4 and ADDR6.
rig_loop() {
	local type=${1:-rxe}

	rig_names "$type"
	ip link add "$NETDEV" type dummy
	defer ip link delete "$NETDEV"
	netdev_commands "$NETDEV" "$ADDR4" "$ADDR6" | ip -batch -
	defer rdma_del "$RDMA_DEV"
	rdma_add "$RDMA_DEV" "$type" "$NETDEV"
}

# rig_silent [rxe|siw]: a device on a veth pair. The far end, in a namespace, has
# addresses but no RDMA device, so on rxe it never answers a connect.
# Sets rig_loop's variables, and PEER_NS, PEER_NETDEV, PEER_ADDR4 and PEER_ADDR6.
rig_silent() {
	local type=${1:-rxe}

	rig_names "$type"
	PEER_NS=cmx$RIG-$BASHPID PEER_NETDEV=cmx${RIG}p
	ip netns add "$PEER_NS"
	defer ip netns delete "$PEER_NS"
	ip link add "$NETDEV" type veth peer name "$PEER_NETDEV" netns "$PEER_NS"
	defer ip link delete "$NETDEV"
	netdev_commands "$NETDEV" "$ADDR4" "$ADDR6" | ip -batch -
	{
		echo "link set lo up"
		netdev_commands "$PEER_NETDEV" "$PEER_ADDR4" "$PEER_ADDR6"
	} | in_peer ip -batch -
	# A veth answers ARP before the RDMA CM waits for it, which then waits out its timeout.
	neighbours_fix reachable
	defer rdma_del "$RDMA_DEV"
	rdma_add "$RDMA_DEV" "$type" "$NETDEV"
}

# Before Linux 7.1 that takes a module of ours, which is built only there.
need_rxe_namespaces() { ! find_module rxe_netns || load_module rxe_netns; }

# rig_pair [rxe|siw]: rig_silent with a device, PEER_RDMA_DEV, at the far end too.
rig_pair() {
	local type=${1:-rxe}

	rig_silent "$type"
	[[ $type != rxe ]] || need_rxe_namespaces
	PEER_RDMA_DEV=${RDMA_DEV}p
	defer rdma_del "$PEER_RDMA_DEV"
	in_peer rdma link add "$PEER_RDMA_DEV" type "$type" netdev "$PEER_NETDEV"
	wait_for 30 rdma_active "$PEER_RDMA_DEV"
}

gid_exists() {
	local gid
	# shellcheck disable=SC2086 # The four numbers.
	printf -v gid 'ffff:%02x%02x:%02x%02x' ${2//./ }
	grep -qs "$gid\$" "/sys/class/infiniband/$1/ports/1/gids"/?
}

# address_add ADDRESS [in_peer]: one more IPv4 address for an end of an rxe rig.
address_add() {
	local netdev=$NETDEV device=$RDMA_DEV
	(($# == 1)) || netdev=$PEER_NETDEV device=$PEER_RDMA_DEV
	"${@:2}" ip address add "$1/24" dev "$netdev"
	defer "${@:2}" ip address delete "$1/24" dev "$netdev"
	wait_for 30 gid_exists "$device" "$1"
}

# neighbours_fix [STATE]: makes the ends of a veth rig know each other, by default for good,
# so that a bad link loses no ARP.
neighbours_fix() {
	local far state=${1:-permanent}
	far=$(in_peer ip -brief link show "$PEER_NETDEV")
	read -r _ _ far _ <<<"$far"
	ip neighbour replace "$PEER_ADDR4" lladdr "$far" dev "$NETDEV" nud "$state"
	in_peer ip neighbour replace "$ADDR4" lladdr "$(<"/sys/class/net/$NETDEV/address")" \
		dev "$PEER_NETDEV" nud "$state"
}

# Unlike `ip netns exec`, this keeps sysfs and so configfs.
in_peer() { nsenter --net="/run/netns/$PEER_NS" "$@"; }

# spawn_in_peer CMD...: `spawn`, with $! naming CMD itself.
spawn_in_peer() { spawn nsenter --net="/run/netns/$PEER_NS" "$@"; }

# link_impair NETEM_ARGUMENT...: applies to both directions of a veth rig.
link_impair() {
	tc qdisc replace dev "$NETDEV" root handle 1: netem "$@" &&
		in_peer tc qdisc replace dev "$PEER_NETDEV" root handle 1: netem "$@"
}

# What rxe warns with when a late ACK has torn a READ. See slow/rxe_reordering.sh.
RXE_LATE_ACK='rxe_comp.c:827 '

# Setting the netdev down instead would leave rxe's queue pairs in error for good.
link_cut() { link_impair loss 100%; }
link_restore() { link_impair loss 0%; }

# A link refuses packets while its first qdisc goes in. That fails an rxe queue pair for
# good, even the CM's, so a test that will impair a busy link calls this beforehand.
link_prepare() { link_impair loss 0%; }

# deafen [in_peer]: one end of a veth rig loses the RoCE packets sent to it over
# IPv4, until `hear`. They still pass `sniff`, and neighbours still resolve.
deafen() { drop_arriving "match ip dport 4791 0xffff" "$@"; }

# deafen_to ATTRIBUTE [in_peer]: only the CM's messages of one kind.
deafen_to() { drop_arriving "match u32 1 0xffffff at 32 match u16 $1 0xffff at 64" "${@:2}"; }
deafen_to_rtu() { deafen_to 0x14 "$@"; }
deafen_to_dreq() { deafen_to 0x15 "$@"; }

# drop_arriving U32_MATCHES [in_peer]
drop_arriving() {
	local netdev=$NETDEV
	(($# == 1)) || netdev=$PEER_NETDEV
	"${@:2}" tc -batch - <<-EOT
		qdisc add dev $netdev ingress
		filter add dev $netdev ingress protocol ip u32 $1 action drop
	EOT
	DEAF+=("${*:2} tc qdisc delete dev $netdev ingress")
	defer hear
}

hear() {
	local undo
	for undo in "${DEAF[@]}"; do $undo || return; done
	DEAF=()
}

# capture_start FILE [FILTER...]: records NETDEV's packets, by default RoCE's.
capture_start() {
	local file=$1
	shift

	: >"$file.log"
	spawn tcpdump -Z root -n -U --immediate-mode -s 512 -i "$NETDEV" -w "$file" \
		"${@:-udp port 4791}" 2>"$file.log"
	CAPTURE=$!
	wait_for 60 grep -q 'listening on' "$file.log"
}

capture_stop() { stop "$CAPTURE"; }

# capture_count FILE [FILTER...]
capture_count() { tcpdump -Z root -n --count -r "$@" 2>/dev/null | cut -d ' ' -f 1; }

# capture_classes FILE ADDRESS: the types of service that its connected queue pairs used.
capture_classes() {
	tcpdump -Z root -nv -r "$1" "src $2 and udp[8] < 0x20" 2>/dev/null |
		sed -n 's/.*(tos \(0x[0-9a-f]*\).*/\1/p' | sort -u
}
