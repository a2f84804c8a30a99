// SPDX-License-Identifier: GPL-2.0

#include <linux/rcupdate.h>
#include <linux/tcp.h>
#include <net/inet6_hashtables.h>
#include <net/inet_hashtables.h>
#include <net/sock.h>

/* Both lookups return a reference, or NULL. It need not be to a full socket. */
struct sock *cmx_shim_tcp4_lookup(struct net *net, const struct sockaddr_in *local,
				  const struct sockaddr_in *peer, int ifindex)
{
	guard(rcu)();
	return inet_lookup_established(net, peer->sin_addr.s_addr, peer->sin_port,
				       local->sin_addr.s_addr, local->sin_port, ifindex);
}

struct sock *cmx_shim_tcp6_lookup(struct net *net, const struct sockaddr_in6 *local,
				  const struct sockaddr_in6 *peer, int ifindex)
{
#if IS_ENABLED(CONFIG_IPV6)
	guard(rcu)();
	return __inet6_lookup_established(net, &peer->sin6_addr, peer->sin6_port,
					  &local->sin6_addr, ntohs(local->sin6_port), ifindex, 0);
#else
	return NULL;
#endif
}

bool cmx_shim_sk_fullsock(const struct sock *sk)
{
	return sk_fullsock(sk);
}

void cmx_shim_lock_sock(struct sock *sk)
{
	lock_sock(sk);
}

bool cmx_shim_sk_is_established(const struct sock *sk)
{
	return sk->sk_state == TCP_ESTABLISHED;
}

bool cmx_shim_sk_has_unread(const struct sock *sk)
{
	return !skb_queue_empty(&sk->sk_receive_queue);
}

void cmx_shim_sk_data_ready(struct sock *sk)
{
	READ_ONCE(sk->sk_data_ready)(sk);
}

u32 cmx_shim_tcp_snd_una(const struct sock *sk)
{
	return READ_ONCE(tcp_sk(sk)->snd_una);
}

u32 cmx_shim_tcp_rcv_nxt(const struct sock *sk)
{
	return READ_ONCE(tcp_sk(sk)->rcv_nxt);
}
