// SPDX-License-Identifier: GPL-2.0
/*
 * Lets rxe work in any network namespace before Linux 7.1. For tests only.
 *
 * rxe there has its UDP sockets in init_net, and looks its routes up there. This
 * gives each other namespace such sockets, and moves each lookup to the namespace
 * whose netdev has the source address.
 */

#include <linux/inetdevice.h>
#include <linux/kprobes.h>
#include <linux/module.h>
#include <net/addrconf.h>
#include <net/netns/generic.h>
#include <net/udp_tunnel.h>
#include <rdma/ib_verbs.h>

static const int families[] = { AF_INET, AF_INET6 };
static unsigned int sockets_id;

/* rxe_udp_encap_recv() ignores its socket, and finds the device by skb->dev. */
static int receive(struct sock *unused, struct sk_buff *skb)
{
	struct sock *sk = __udp4_lib_lookup(&init_net, 0, 0, 0, htons(ROCE_V2_UDP_DPORT), 0, 0,
					    init_net.ipv4.udp_table, NULL);
	typeof(receive) *rxe_receive = sk ? READ_ONCE(udp_sk(sk)->encap_rcv) : NULL;

	if (rxe_receive)
		return rxe_receive(sk, skb);
	kfree_skb(skb);
	return 0;
}

static void close_sockets(struct net *net)
{
	struct socket **sockets = net_generic(net, sockets_id);

	for (int i = 0; i < ARRAY_SIZE(families) && sockets[i]; i++)
		udp_tunnel_sock_release(sockets[i]);
}

static int open_sockets(struct net *net)
{
	struct udp_tunnel_sock_cfg tunnel = { .encap_type = 1, .encap_rcv = receive };
	struct socket **sockets = net_generic(net, sockets_id);

	for (int i = 0; i < ARRAY_SIZE(families) && !net_eq(net, &init_net); i++) {
		struct udp_port_cfg port = {
			.family = families[i],
			.ipv6_v6only = 1,
			.local_udp_port = htons(ROCE_V2_UDP_DPORT),
		};
		int err = udp_sock_create(net, &port, &sockets[i]);

		if (err) {
			close_sockets(net);
			return err;
		}
		setup_udp_tunnel_sock(net, sockets[i], &tunnel);
	}
	return 0;
}

static struct pernet_operations pernet = {
	.init = open_sockets,
	.exit = close_sockets,
	.id = &sockets_id,
	.size = ARRAY_SIZE(families) * sizeof(struct socket *),
};

/* Both lookups take the namespace as their first argument. */
static void move_lookup(struct pt_regs *regs, int ifindex, const void *source, int family)
{
	struct net_device *dev;
	struct net *net;

	if (regs_get_kernel_argument(regs, 0) != (unsigned long)&init_net)
		return;
	guard(rcu)();
	for_each_net_rcu(net) {
		dev = dev_get_by_index_rcu(net, ifindex);
		if (!dev)
			continue;
		if (family == AF_INET ? __ip_dev_find(net, *(__be32 *)source, false) == dev :
					ipv6_chk_addr(net, source, dev, 1)) {
#ifdef CONFIG_ARM64
			regs->regs[0] = (unsigned long)net;
#else
			regs->di = (unsigned long)net;
#endif
			return;
		}
	}
}

static int routing4(struct kprobe *probe, struct pt_regs *regs)
{
	struct flowi4 *flow = (void *)regs_get_kernel_argument(regs, 1);

	if (flow->flowi4_proto == IPPROTO_UDP && !flow->fl4_dport)
		move_lookup(regs, flow->flowi4_oif, &flow->saddr, AF_INET);
	return 0;
}

static int routing6(struct kprobe *probe, struct pt_regs *regs)
{
	struct flowi6 *flow = (void *)regs_get_kernel_argument(regs, 2);

	if (flow->flowi6_proto == IPPROTO_UDP && !flow->fl6_dport)
		move_lookup(regs, flow->flowi6_oif, &flow->saddr, AF_INET6);
	return 0;
}

static struct kprobe *probes[] = {
	&(struct kprobe){ .symbol_name = "ip_route_output_flow", .pre_handler = routing4 },
	&(struct kprobe){ .symbol_name = "ip6_dst_lookup_flow", .pre_handler = routing6 },
};

static int __init rxe_netns_init(void)
{
	int err = register_pernet_subsys(&pernet);

	if (err)
		return err;
	err = register_kprobes(probes, ARRAY_SIZE(probes));
	if (err)
		unregister_pernet_subsys(&pernet);
	return err;
}

static void __exit rxe_netns_exit(void)
{
	unregister_kprobes(probes, ARRAY_SIZE(probes));
	unregister_pernet_subsys(&pernet);
}

module_init(rxe_netns_init);
module_exit(rxe_netns_exit);
MODULE_DESCRIPTION("Network namespaces for an older rxe, for tests");
MODULE_LICENSE("GPL");
