// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * smc_copy send|receive ADDRESS
 *
 * Copies the sender's standard input to the receiver's standard output through an SMC socket.
 * ADDRESS is the receiver's. Only the socket's family differs from a program for TCP.
 */
#include <arpa/inet.h>
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define SMCPROTO_SMC 0 /* IPv4 */
#define PORT 4000

static void copy(int from, int to)
{
	static char buffer[100000];
	ssize_t length, written;

	while ((length = read(from, buffer, sizeof(buffer))) > 0) {
		for (ssize_t done = 0; done < length; done += written) {
			written = write(to, buffer + done, length - done);
			if (written < 0)
				err(1, "write");
		}
	}
	if (length < 0)
		err(1, "read");
}

int main(int argc, char **argv)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(PORT) };
	int smc, connection, on = 1;

	if (argc != 3 || inet_pton(AF_INET, argv[2], &address.sin_addr) != 1)
		errx(2, "usage: smc_copy send|receive ADDRESS");
	smc = socket(AF_SMC, SOCK_STREAM, SMCPROTO_SMC);
	if (smc < 0)
		err(1, "socket");

	if (!strcmp(argv[1], "send")) {
		if (connect(smc, (struct sockaddr *)&address, sizeof(address)))
			err(1, "connect");
		copy(STDIN_FILENO, smc);
		if (shutdown(smc, SHUT_WR))
			err(1, "shutdown");
		/* The receiver closes its end once it has everything. */
		copy(smc, STDOUT_FILENO);
		return 0;
	}
	if (setsockopt(smc, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
	    bind(smc, (struct sockaddr *)&address, sizeof(address)) || listen(smc, 1))
		err(1, "listen");
	fputs("ready\n", stderr);
	connection = accept(smc, NULL, NULL);
	if (connection < 0)
		err(1, "accept");
	copy(connection, STDOUT_FILENO);
	return 0;
}
