// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * rds_copy send|offer|receive OWN_ADDRESS PEER_ADDRESS
 *
 * Copies the sender's standard input to the receiver's standard output through RDS, in pieces of
 * many sizes. With `send`, each piece is a message. With `offer`, the message holds only the
 * piece's length and a key, and the receiver fetches the piece by an RDMA read.
 *
 * The receiver answers each piece with an empty message once it has written the piece. It runs until
 * it is killed, because closing a socket would discard an answer that is still queued.
 */
#include <arpa/inet.h>
#include <err.h>
#include <linux/rds.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#define PORT 4000
#define MAX_PIECE 100000

static int rds;
static struct sockaddr_in peer;
static char piece[MAX_PIECE];

union control {
	char bytes[256];
	struct cmsghdr header;
};

/* Sends a message. If `argument` is not null, it goes with the message as a control of `type`. */
static void send_message(void *data, size_t length, int type, const void *argument, size_t size)
{
	struct iovec vector = { data, length };
	union control control = {
		.header = { .cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_RDS, .cmsg_type = type },
	};
	struct msghdr message = {
		.msg_name = &peer, .msg_namelen = sizeof(peer), .msg_iov = &vector, .msg_iovlen = 1,
	};

	if (argument) {
		memcpy(CMSG_DATA(&control.header), argument, size);
		message.msg_control = &control;
		message.msg_controllen = CMSG_SPACE(size);
	}
	if (sendmsg(rds, &message, 0) < 0)
		err(1, "sendmsg");
}

/* Receives a message or a notification. If it has no control, the control's type is 0. */
static size_t receive_message(void *data, size_t size, union control *control)
{
	struct iovec vector = { data, size };
	struct msghdr message = {
		.msg_iov = &vector, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof(*control),
	};
	ssize_t length;

	memset(control, 0, sizeof(*control));
	length = recvmsg(rds, &message, 0);
	if (length < 0)
		err(1, "recvmsg");
	return length;
}

static void send_input(bool offers)
{
	size_t wanted = 1, length;
	union control control;

	while ((length = fread(piece, 1, wanted, stdin))) {
		if (offers) {
			struct rds_get_mr_args region = {
				.vec = { (uintptr_t)piece, length }, .flags = RDS_RDMA_USE_ONCE,
			};

			send_message(&length, sizeof(length), RDS_CMSG_RDMA_MAP, &region, sizeof(region));
			/* The message that follows the receiver's read. */
			receive_message(NULL, 0, &control);
		} else {
			send_message(piece, length, 0, NULL, 0);
		}
		receive_message(NULL, 0, &control);
		wanted = wanted * 3 % MAX_PIECE + 1;
	}
}

/* Reads an offered piece. A message follows each read and frees the key, so it must be fenced. */
static void fetch(rds_rdma_cookie_t cookie, size_t length)
{
	struct rds_iovec local = { (uintptr_t)piece, length };
	struct rds_rdma_args read = {
		.cookie = cookie, .remote_vec.bytes = length,
		.local_vec_addr = (uintptr_t)&local, .nr_local = 1,
		.flags = RDS_RDMA_FENCE | RDS_RDMA_NOTIFY_ME,
	};
	struct rds_rdma_notify notification;
	union control control;

	if (length > MAX_PIECE)
		errx(1, "the sender offers %zu bytes", length);
	send_message(NULL, 0, RDS_CMSG_RDMA_ARGS, &read, sizeof(read));
	receive_message(NULL, 0, &control);
	memcpy(&notification, CMSG_DATA(&control.header), sizeof(notification));
	if (control.header.cmsg_type != RDS_CMSG_RDMA_STATUS || notification.status)
		errx(1, "the read failed: control %d, status %d", control.header.cmsg_type, notification.status);
}

static void receive_output(void)
{
	union control control;
	size_t length;

	fputs("ready\n", stderr);
	for (;;) {
		length = receive_message(piece, sizeof(piece), &control);
		if (control.header.cmsg_type == RDS_CMSG_RDMA_DEST) {
			rds_rdma_cookie_t cookie;

			memcpy(&cookie, CMSG_DATA(&control.header), sizeof(cookie));
			memcpy(&length, piece, sizeof(length));
			fetch(cookie, length);
		}
		if (fwrite(piece, 1, length, stdout) != length || fflush(stdout))
			err(1, "write");
		send_message(NULL, 0, 0, NULL, 0);
	}
}

static struct sockaddr_in address_of(const char *text)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(PORT) };

	if (inet_pton(AF_INET, text, &address.sin_addr) != 1)
		errx(2, "%s is not an IPv4 address", text);
	return address;
}

int main(int argc, char **argv)
{
	int transport = RDS_TRANS_IB;
	struct sockaddr_in own;

	if (argc != 4)
		errx(2, "usage: rds_copy send|offer|receive OWN_ADDRESS PEER_ADDRESS");
	own = address_of(argv[2]);
	peer = address_of(argv[3]);
	rds = socket(AF_RDS, SOCK_SEQPACKET, 0);
	if (rds < 0 || setsockopt(rds, SOL_RDS, SO_RDS_TRANSPORT, &transport, sizeof(transport)) ||
	    bind(rds, (struct sockaddr *)&own, sizeof(own)))
		err(1, "cannot make an RDS socket");

	if (!strcmp(argv[1], "receive"))
		receive_output();
	else
		send_input(!strcmp(argv[1], "offer"));
	return 0;
}
