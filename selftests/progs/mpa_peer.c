// SPDX-License-Identifier: GPL-2.0
/*
 * Accepts iWARP connections, offering to serve a chosen number of READs, and does
 * no more. siw cannot play this part: it raises its offer to match the request.
 */
#include <arpa/inet.h>
#include <err.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

/* The MPA version 2 frame of RFC 6581, without private data of the consumer's. */
struct frame {
	char key[16];
	uint16_t flags, length, serves, issues;
};

int main(int argc, char **argv)
{
	struct sockaddr_in address = { .sin_family = AF_INET };
	int listener = socket(AF_INET, SOCK_STREAM, 0);

	if (argc != 4 || inet_pton(AF_INET, argv[1], &address.sin_addr) != 1)
		errx(2, "usage: mpa_peer ADDRESS PORT SERVES");
	address.sin_port = htons(atoi(argv[2]));
	if (bind(listener, (struct sockaddr *)&address, sizeof(address)) || listen(listener, 1))
		err(1, "listening");
	setlinebuf(stdout);
	puts("ready");

	for (;;) {
		int fd = accept(listener, NULL, NULL);
		struct frame frame;

		if (recv(fd, &frame, sizeof(frame), MSG_WAITALL) != sizeof(frame))
			err(1, "reading a request");
		memcpy(frame.key, "MPA ID Rep Frame", sizeof(frame.key));
		frame.serves = htons(atoi(argv[3]));
		frame.issues = 0;
		if (send(fd, &frame, sizeof(frame), 0) != sizeof(frame))
			err(1, "replying");
	}
}
