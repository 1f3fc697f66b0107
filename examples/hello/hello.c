// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * hello               waits for one message, and prints it
 * hello HOST TEXT     sends it
 *
 * The program uses nothing specific to CnuasNIC, and runs on RoCE and InfiniBand alike.
 */
#include <err.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <string.h>

#define MUST(call) ((call) < 0 ? err(1, #call) : (void)0)

int main(int argc, char **argv)
{
	if (argc != 1 && argc != 3)
		errx(2, "usage: hello [HOST TEXT]");

	int sends = argc == 3;
	struct rdma_addrinfo hints = { .ai_flags = sends ? 0 : RAI_PASSIVE, .ai_port_space = RDMA_PS_TCP };
	struct ibv_qp_init_attr queues = { .cap = { 1, 1, 1, 1, 0 }, .sq_sig_all = 1 };
	struct rdma_addrinfo *address;
	struct rdma_cm_id *id;
	struct ibv_wc done;
	char text[256] = "";

	if (rdma_getaddrinfo(argv[1], "7471", &hints, &address))
		errx(1, "cannot resolve the address");
	MUST(rdma_create_ep(&id, address, NULL, &queues));
	if (!sends) {
		MUST(rdma_listen(id, 1));
		MUST(rdma_get_request(id, &id));
	}

	struct ibv_mr *region = rdma_reg_msgs(id, text, sizeof(text));

	if (!region)
		err(1, "cannot register the buffer");
	if (sends) {
		snprintf(text, sizeof(text), "%s", argv[2]);
		MUST(rdma_connect(id, NULL));
		MUST(rdma_post_send(id, NULL, text, strlen(text), region, 0));
		MUST(rdma_get_send_comp(id, &done));
	} else {
		/* Post the receive before accepting, because the peer may send at once. */
		MUST(rdma_post_recv(id, NULL, text, sizeof(text) - 1, region));
		MUST(rdma_accept(id, NULL));
		MUST(rdma_get_recv_comp(id, &done));
	}
	if (done.status != IBV_WC_SUCCESS)
		errx(1, "%s", ibv_wc_status_str(done.status));
	if (!sends)
		puts(text);
	return 0;
}
