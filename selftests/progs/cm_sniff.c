// SPDX-License-Identifier: GPL-2.0
/*
 * Captures the connection management messages on a network device and prints
 * each as it passes, as one line of NAME=VALUE words: those of the IB CM over
 * RoCE v2, and iWARP's MPA request and reply. RoCE's READ requests are shown too.
 */
#include <arpa/inet.h>
#include <err.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/time.h>

#define ROCE_PORT	4791
#define UDP_LEN		8
#define BTH_DETH_LEN	20
#define OPCODE_RC_READ	0x0c
#define MAD_HEADER_LEN	24
#define MAD_LEN		256
#define CLASS_CM	7
#define MPA_HEADER_LEN	20
#define MPA_DEPTH_MASK	0x3fff

enum { REQ = 0x10, MRA, REJ, REP, RTU, DREQ, DREP, SIDR_REQ, SIDR_REP };

static const char *const cm_names[] = {
	"REQ", "MRA", "REJ", "REP", "RTU", "DREQ", "DREP", "SIDR_REQ", "SIDR_REP",
};

struct packet {
	long long ms;
	char source[INET6_ADDRSTRLEN], target[INET6_ADDRSTRLEN];
};

static unsigned int be16(const uint8_t *p)
{
	return p[0] << 8 | p[1];
}

static void begin_line(const struct packet *packet, const char *type)
{
	printf("type=%s ms=%lld from=%s to=%s", type, packet->ms, packet->source, packet->target);
}

static void print_udp(const struct packet *packet, const uint8_t *udp, long len)
{
	const uint8_t *bth = udp + UDP_LEN;
	const uint8_t *mad = bth + BTH_DETH_LEN;
	const uint8_t *cm = mad + MAD_HEADER_LEN;
	unsigned int type;

	if (mad > udp + len || be16(udp + 2) != ROCE_PORT)
		return;
	if (bth[0] == OPCODE_RC_READ) {
		begin_line(packet, "READ");
		printf(" id=%02x%04x\n", bth[9], be16(bth + 10));
	}
	/* Management datagrams go to queue pair 1. */
	if (mad + MAD_LEN > udp + len || memcmp(bth + 5, "\0\0\1", 3) || mad[1] != CLASS_CM)
		return;
	type = be16(mad + 16);
	if (type < REQ || type > SIDR_REP)
		return;

	begin_line(packet, cm_names[type - REQ]);
	printf(" id=%04x%04x", be16(cm), be16(cm + 2));
	if (type == REQ || type == SIDR_REQ)
		printf(" port=%u", be16(cm + 14));
	if (type == REQ)
		printf(" timeout=%u accept_timeout=%u retries=%u serves=%u issues=%u",
		       cm[43] >> 3, cm[47] >> 3, cm[51] >> 4, cm[35], cm[39]);
	if (type == REP)
		printf(" serves=%u issues=%u", cm[24], cm[25]);
	putchar('\n');
}

static void print_tcp(const struct packet *packet, const uint8_t *tcp, long len)
{
	const uint8_t *mpa = tcp + (tcp[12] >> 4) * 4;
	const uint8_t *depths = mpa + MPA_HEADER_LEN;

	if (depths + 4 > tcp + len)
		return;
	if (!memcmp(mpa, "MPA ID Req Frame", 16))
		begin_line(packet, "REQ");
	else if (!memcmp(mpa, "MPA ID Rep Frame", 16))
		begin_line(packet, mpa[16] & 0x20 ? "REJ" : "REP");
	else
		return;
	printf(" serves=%u issues=%u\n", be16(depths) & MPA_DEPTH_MASK,
	       be16(depths + 2) & MPA_DEPTH_MASK);
}

static void print_ip(struct packet *packet, int protocol, const uint8_t *ip, long len)
{
	int header, next;

	if (protocol == ETH_P_IP) {
		inet_ntop(AF_INET, ip + 12, packet->source, sizeof(packet->source));
		inet_ntop(AF_INET, ip + 16, packet->target, sizeof(packet->target));
		header = (ip[0] & 15) * 4;
		next = ip[9];
	} else if (protocol == ETH_P_IPV6) {
		inet_ntop(AF_INET6, ip + 8, packet->source, sizeof(packet->source));
		inet_ntop(AF_INET6, ip + 24, packet->target, sizeof(packet->target));
		header = 40;
		next = ip[6];
	} else {
		return;
	}
	if (next == IPPROTO_UDP)
		print_udp(packet, ip + header, len - header);
	else if (next == IPPROTO_TCP)
		print_tcp(packet, ip + header, len - header);
}

int main(int argc, char **argv)
{
	struct sockaddr_ll link = { .sll_family = AF_PACKET, .sll_protocol = htons(ETH_P_ALL) };
	int fd, room = 64 << 20;
	struct timeval time;

	if (argc != 2)
		errx(2, "usage: cm_sniff NETDEV");
	link.sll_ifindex = if_nametoindex(argv[1]);
	fd = socket(AF_PACKET, SOCK_DGRAM, 0);
	if (!link.sll_ifindex || fd < 0 ||
	    setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof(room)) ||
	    bind(fd, (struct sockaddr *)&link, sizeof(link)))
		err(1, "%s", argv[1]);
	/* Asking for a time stamp turns them on. */
	ioctl(fd, SIOCGSTAMP, &time);
	setlinebuf(stdout);
	puts("ready");

	for (;;) {
		socklen_t link_len = sizeof(link);
		struct packet packet;
		uint8_t ip[512] = {};
		long len;

		len = recvfrom(fd, ip, sizeof(ip), 0, (struct sockaddr *)&link, &link_len);
		if (len < 0 || ioctl(fd, SIOCGSTAMP, &time))
			err(1, "%s", argv[1]);
		/* The loopback device shows every packet twice. */
		if (link.sll_hatype == ARPHRD_LOOPBACK && link.sll_pkttype == PACKET_OUTGOING)
			continue;
		packet.ms = time.tv_sec * 1000LL + time.tv_usec / 1000;
		print_ip(&packet, ntohs(link.sll_protocol), ip, len);
	}
}
