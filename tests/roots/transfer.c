// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * transfer         receives 1 MiB by RDMA, and checks every byte
 * transfer HOST    sends it, as soon as HOST listens
 */
#include <err.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <unistd.h>

#define SIZE (1 << 20)
#define MUST(call) ((call) < 0 ? err(1, #call) : (void)0)

static unsigned char data[SIZE];

static struct rdma_cm_id *endpoint(const char *host)
{
	struct rdma_addrinfo hints = { .ai_flags = host ? 0 : RAI_PASSIVE, .ai_port_space = RDMA_PS_TCP };
	struct ibv_qp_init_attr queues = { .cap = { 1, 1, 1, 1, 0 }, .sq_sig_all = 1 };
	struct rdma_addrinfo *address;
	struct rdma_cm_id *id;

	MUST(rdma_getaddrinfo(host, "7471", &hints, &address));
	MUST(rdma_create_ep(&id, address, NULL, &queues));
	rdma_freeaddrinfo(address);
	return id;
}

static struct ibv_mr *register_data(struct rdma_cm_id *id)
{
	struct ibv_mr *region = rdma_reg_msgs(id, data, SIZE);

	if (!region)
		err(1, "cannot register the buffer");
	return region;
}

static void send_to(const char *host, struct ibv_wc *done)
{
	struct rdma_cm_id *id;

	while (rdma_connect(id = endpoint(host), NULL)) {
		if (errno != ECONNREFUSED)
			err(1, "cannot connect");
		rdma_destroy_ep(id);
		usleep(100000);
	}
	for (int i = 0; i < SIZE; i++)
		data[i] = i % 251;
	MUST(rdma_post_send(id, NULL, data, SIZE, register_data(id), 0));
	MUST(rdma_get_send_comp(id, done));
}

static void receive(struct ibv_wc *done)
{
	struct rdma_cm_id *id = endpoint(NULL);

	MUST(rdma_listen(id, 1));
	MUST(rdma_get_request(id, &id));
	MUST(rdma_post_recv(id, NULL, data, SIZE, register_data(id)));
	MUST(rdma_accept(id, NULL));
	MUST(rdma_get_recv_comp(id, done));
}

int main(int argc, char **argv)
{
	struct ibv_wc done;

	if (argc > 1)
		send_to(argv[1], &done);
	else
		receive(&done);
	if (done.status != IBV_WC_SUCCESS)
		errx(1, "%s", ibv_wc_status_str(done.status));
	for (int i = 0; i < SIZE; i++)
		if (data[i] != i % 251)
			errx(1, "byte %d is wrong", i);
	puts(argc > 1 ? "sent" : "intact");
	return 0;
}
