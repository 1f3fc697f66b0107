// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * dmabuf_send FD SIZE [RECEIVER]
 *
 * Sends the first SIZE bytes of the dma-buf FD to RECEIVER, or with no RECEIVER receives into them.
 * It lets a program that has no verbs, such as a Python script, put a dma-buf to use.
 */
#include <err.h>
#include <stdlib.h>
#include <rdma/rdma_verbs.h>

#define PORT "18700"

#define MUST(call)                        \
	do {                              \
		if (call)                 \
			err(1, #call);    \
	} while (0)

int main(int argc, char **argv)
{
	if (argc != 3 && argc != 4)
		errx(2, "usage: dmabuf_send FD SIZE [RECEIVER]");

	const char *receiver = argv[3];
	size_t size = strtoul(argv[2], NULL, 0);
	struct rdma_addrinfo *address, hints = {
		.ai_flags = receiver ? 0 : RAI_PASSIVE,
		.ai_port_space = RDMA_PS_TCP,
	};
	struct ibv_qp_init_attr queues = {
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
		.sq_sig_all = 1,
	};
	struct rdma_cm_id *id;
	struct ibv_mr *region;
	struct ibv_wc done;

	MUST(rdma_getaddrinfo(receiver, PORT, &hints, &address));
	MUST(rdma_create_ep(&id, address, NULL, &queues));
	if (!receiver) {
		MUST(rdma_listen(id, 1));
		MUST(rdma_get_request(id, &id));
	}
	region = ibv_reg_dmabuf_mr(id->pd, 0, size, 0, atoi(argv[1]), IBV_ACCESS_LOCAL_WRITE);
	if (!region)
		err(1, "cannot register the dma-buf");

	struct ibv_sge whole = { .length = size, .lkey = region->lkey };

	if (receiver) {
		MUST(rdma_connect(id, NULL));
		MUST(rdma_post_sendv(id, NULL, &whole, 1, 0));
		MUST(rdma_get_send_comp(id, &done) != 1);
	} else {
		MUST(rdma_post_recvv(id, NULL, &whole, 1));
		MUST(rdma_accept(id, NULL));
		MUST(rdma_get_recv_comp(id, &done) != 1);
	}
	if (done.status != IBV_WC_SUCCESS)
		errx(1, "the transfer failed: %s", ibv_wc_status_str(done.status));

	/* The receiver's queue pair must outlive the sender's wait for its acknowledgement. */
	struct rdma_cm_event *disconnected;

	MUST(receiver ? rdma_disconnect(id) : rdma_get_cm_event(id->channel, &disconnected));
	return 0;
}
