// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * gpudirect               waits for a write into its GPU's memory, and prints the text
 * gpudirect HOST TEXT     puts the text in its own GPU, and writes it from there into HOST's
 *
 * The adapters read and write the GPUs' memory directly. It runs on RoCE and InfiniBand alike.
 */
#include <cnuaspeermem.h>
#include <cnuasrt.h>
#include <err.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <string.h>

#define MUST(call) ((call) < 0 ? err(1, #call) : (void)0)
#define GPU(call) ((call) ? errx(1, "%s: %s", #call, cnuasGetErrorString(cnuasGetLastError())) : (void)0)

#define SIZE 256

/* What the receiver tells the writer as it accepts the connection. */
struct target {
	uint64_t address;
	uint64_t rkey;
};

/* This takes the place of ibv_reg_mr(), which refuses a device pointer. */
static struct ibv_mr *register_gpu_memory(struct rdma_cm_id *id, void *memory, int access)
{
	struct ibv_mr *region = cnuaspeermem_reg_mr(id->pd, memory, SIZE, access);

	if (!region)
		err(1, "cannot register the GPU's memory");
	return region;
}

static void check(const struct ibv_wc *done)
{
	if (done->status != IBV_WC_SUCCESS)
		errx(1, "%s", ibv_wc_status_str(done->status));
}

static void write_text(struct rdma_cm_id *id, void *memory, const char *words)
{
	struct ibv_mr *region = register_gpu_memory(id, memory, 0);
	struct target target;
	struct ibv_wc done;
	char text[SIZE] = "";

	snprintf(text, SIZE, "%s", words);
	GPU(cnuasMemcpy(memory, text, SIZE, cnuasMemcpyHostToDevice));

	MUST(rdma_connect(id, NULL));
	if (id->event->param.conn.private_data_len < sizeof(target))
		errx(1, "the peer has named no memory");
	memcpy(&target, id->event->param.conn.private_data, sizeof(target));

	MUST(rdma_post_write(id, NULL, memory, SIZE, region, 0, target.address, target.rkey));
	MUST(rdma_get_send_comp(id, &done));
	check(&done);

	/* The receiver does not notice a write, so an empty send tells it. */
	MUST(rdma_post_sendv(id, NULL, NULL, 0, 0));
	MUST(rdma_get_send_comp(id, &done));
	check(&done);
}

static void receive_text(struct rdma_cm_id *listener, void *memory)
{
	struct rdma_cm_id *id;
	struct ibv_wc done;
	char text[SIZE];

	MUST(rdma_listen(listener, 1));
	MUST(rdma_get_request(listener, &id));

	int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
	struct target target = { (uintptr_t)memory, register_gpu_memory(id, memory, access)->rkey };
	struct rdma_conn_param reply = { .private_data = &target, .private_data_len = sizeof(target) };

	MUST(rdma_post_recvv(id, NULL, NULL, 0));
	MUST(rdma_accept(id, &reply));
	MUST(rdma_get_recv_comp(id, &done));
	check(&done);

	GPU(cnuasMemcpy(text, memory, SIZE, cnuasMemcpyDeviceToHost));
	printf("%.*s\n", SIZE, text);
}

int main(int argc, char **argv)
{
	if (argc != 1 && argc != 3)
		errx(2, "usage: gpudirect [HOST TEXT]");

	struct rdma_addrinfo hints = { .ai_flags = argc == 1 ? RAI_PASSIVE : 0, .ai_port_space = RDMA_PS_TCP };
	struct ibv_qp_init_attr queues = { .cap = { 1, 1, 1, 1, 0 }, .sq_sig_all = 1 };
	struct rdma_addrinfo *address;
	struct rdma_cm_id *id;
	void *memory;

	GPU(cnuasMalloc(&memory, SIZE));
	if (rdma_getaddrinfo(argv[1], "7472", &hints, &address))
		errx(1, "cannot resolve the address");
	MUST(rdma_create_ep(&id, address, NULL, &queues));
	if (argc == 3)
		write_text(id, memory, argv[2]);
	else
		receive_text(id, memory);
	return 0;
}
