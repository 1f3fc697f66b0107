// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Memory windows, and the invalidation of their keys. */
#include "scenario.h"

static struct ibv_mw_bind_info span(struct buffer *buffer, unsigned int access)
{
	const struct ibv_sge *piece = buffer->message.pieces;

	return (struct ibv_mw_bind_info){ buffer->region, piece->addr, piece->length, access };
}

static struct ibv_send_wr bind_request(struct ibv_mw *window, uint32_t key,
				       struct ibv_mw_bind_info info)
{
	return (struct ibv_send_wr){
		.opcode = IBV_WR_BIND_MW,
		.send_flags = IBV_SEND_SIGNALED,
		.bind_mw = { window, key, info },
	};
}

/* Binds a window of either type, and returns its new key. */
static uint32_t bind_window(struct queues *queues, struct ibv_mw *window,
			    struct ibv_mw_bind_info info)
{
	if (window->type == IBV_MW_TYPE_1) {
		MUST(ibv_bind_mw(queues->qp, window,
				 &(struct ibv_mw_bind){ 0, IBV_SEND_SIGNALED, info }));
	} else {
		uint32_t key = ibv_inc_rkey(window->rkey);

		post_send(queues, bind_request(window, key, info));
		window->rkey = key;
	}
	CHECK_EQ(await(queues->send_cq, 0, IBV_WC_SUCCESS).opcode, IBV_WC_BIND_MW);
	return window->rkey;
}

static struct ibv_send_wr invalidation(uint32_t key)
{
	return (struct ibv_send_wr){
		.opcode = IBV_WR_LOCAL_INV,
		.send_flags = IBV_SEND_SIGNALED,
		.invalidate_rkey = key,
	};
}

static struct ibv_send_wr write_through(struct pair *pair, uint32_t key)
{
	return request(IBV_WR_RDMA_WRITE, &pair->source.message,
		       target_of(&pair->sink.message, key));
}

static void check_open(struct pair *pair, uint32_t key)
{
	complete(&pair->requester, write_through(pair, key));
	pair_check_arrival(pair);
}

static void check_shut(struct pair *pair, uint32_t key)
{
	pair_fail(pair, write_through(pair, key), IBV_WC_REM_ACCESS_ERR);
}

SCENARIO(window_of_type_1)
{
	struct pair pair = pair_connect(node, defaults), other = pair_connect(node, defaults);
	struct ibv_mw *window = MADE(ibv_alloc_mw(node->pd, IBV_MW_TYPE_1));
	struct ibv_mw_bind_info whole = span(&pair.sink, IBV_ACCESS_REMOTE_WRITE), part = whole;

	step("not bound yet");
	check_shut(&pair, window->rkey);

	step("bound through any queue pair of the protection domain");
	uint32_t first = bind_window(&other.responder, window, whole);

	check_open(&pair, first);
	CHECK_EQ(ibv_dereg_mr(pair.sink.region), EBUSY);

	step("bound again");
	check_open(&pair, bind_window(&pair.responder, window, whole));
	check_shut(&pair, first);

	step("a byte short, without the right, and unbound");
	part.length--;
	check_shut(&pair, bind_window(&pair.responder, window, part));
	check_shut(&pair,
		   bind_window(&pair.responder, window, span(&pair.sink, IBV_ACCESS_REMOTE_READ)));
	part.length = 0;
	check_shut(&pair, bind_window(&pair.responder, window, part));

	step("no request invalidates it, but it ends when it is freed");
	uint32_t last = bind_window(&pair.responder, window, whole);

	pair_fail(&pair, invalidation(last), IBV_WC_MW_BIND_ERR);
	check_open(&pair, last);
	MUST(ibv_dealloc_mw(window));
	check_shut(&pair, last);
	pair_destroy(&pair);
	pair_destroy(&other);
}

SCENARIO(window_of_type_2)
{
	struct pair pair = pair_connect(node, defaults), other = pair_connect(node, defaults);
	struct ibv_mw *window = MADE(ibv_alloc_mw(node->pd, IBV_MW_TYPE_2));
	struct ibv_mw_bind_info whole = span(&pair.sink, IBV_ACCESS_REMOTE_WRITE);
	uint32_t key = bind_window(&pair.responder, window, whole);

	step("only for the queue pair that bound it");
	pair_fail(&other, write_through(&pair, key), IBV_WC_REM_ACCESS_ERR);
	message_check_blank(&pair.sink.message);
	check_open(&pair, key);

	step("no second bind while it is bound");
	pair_fail(&other, bind_request(window, ibv_inc_rkey(key), whole), IBV_WC_MW_BIND_ERR);

	step("invalidated");
	CHECK_EQ(complete(&pair.responder, invalidation(key)).opcode, IBV_WC_LOCAL_INV);
	check_shut(&pair, key);

	step("zero-based");
	whole.mw_access_flags |= IBV_ACCESS_ZERO_BASED;
	key = bind_window(&pair.responder, window, whole);
	complete(&pair.requester,
		 request(IBV_WR_RDMA_WRITE, &pair.source.message, (struct target){ 0, key }));
	pair_check_arrival(&pair);

	MUST(ibv_dealloc_mw(window));
	pair_destroy(&pair);
	pair_destroy(&other);
}

/* A window gives no more than its region allows. */
SCENARIO(bad_binds)
{
	static const struct {
		unsigned int access;
		size_t length;
	} regions[] = {
		{ FULL_ACCESS, PAIR_LENGTH },
		{ IBV_ACCESS_MW_BIND, PAIR_LENGTH },
		{ IBV_ACCESS_MW_BIND | IBV_ACCESS_LOCAL_WRITE, PAIR_LENGTH - 1 },
	};
	struct pair pair = pair_connect(node, defaults);
	struct ibv_mw *window = MADE(ibv_alloc_mw(node->pd, IBV_MW_TYPE_2));
	struct ibv_mw_bind_info info = span(&pair.sink, IBV_ACCESS_REMOTE_WRITE);
	uint32_t key = ibv_inc_rkey(window->rkey);

	FOR_EACH(region, regions) {
		step("region %td", region - regions);
		info.mr = MADE(ibv_reg_mr(node->pd, (void *)info.addr, region->length,
					  region->access));
		pair_fail(&pair, bind_request(window, key, info), IBV_WC_MW_BIND_ERR);
		check_shut(&pair, key);
		MUST(ibv_dereg_mr(info.mr));
	}

	step("the key of a plain region cannot be invalidated");
	pair_fail(&pair, invalidation(pair.sink.region->rkey), IBV_WC_MW_BIND_ERR);
	check_open(&pair, pair.sink.region->rkey);
	MUST(ibv_dealloc_mw(window));
	pair_destroy(&pair);
}

/*
 * The completion flag for an invalidation. Soft-RoCE gives programs the kernel's
 * IB_WC_WITH_INVALIDATE, which is a different bit from IBV_WC_WITH_INV.
 */
static unsigned int invalidation_flag(const struct node *node)
{
	const char *device = ibv_get_device_name(node->context->device);

	return strcmp(device, "rxe0") ? IBV_WC_WITH_INV : 1 << 2;
}

/* Send with invalidate works on UC too. A later write through that key is dropped silently. */
SCENARIO(send_with_invalidate_on_uc)
{
	struct pair pair = pair_connect(node, settings_for(IBV_QPT_UC));
	struct ibv_mw *window = MADE(ibv_alloc_mw(node->pd, IBV_MW_TYPE_2));
	struct ibv_send_wr send = empty_send(0), write = pair_request(&pair, IBV_WR_RDMA_WRITE);

	bind_window(&pair.responder, window, span(&pair.sink, IBV_ACCESS_REMOTE_WRITE));
	write.wr.rdma.rkey = send.invalidate_rkey = window->rkey;
	send.opcode = IBV_WR_SEND_WITH_INV;
	post_receive(&pair.responder, NULL, 0);
	complete(&pair.requester, write);
	complete(&pair.requester, send);

	struct ibv_wc done = await(pair.responder.recv_cq, 0, IBV_WC_SUCCESS);

	CHECK(done.wc_flags & IBV_WC_WITH_INV);
	CHECK_EQ(done.invalidated_rkey, window->rkey);
	pair_check_arrival(&pair);
	complete(&pair.requester, write);
	settle(node);
	message_check_blank(&pair.sink.message);
	MUST(ibv_dealloc_mw(window));
	pair_destroy(&pair);
}

/*
 * Does as storage protocols do: writes through the peer's key, and invalidates the key with the
 * response.
 */
SCENARIO(send_with_invalidate)
{
	static const size_t lengths[] = { 0, 100, 5000 };
	struct ibv_mw *window = MADE(ibv_alloc_mw(node->pd, IBV_MW_TYPE_2));
	struct buffer data = buffer_create(node, 3000);
	struct ibv_mr *region = region_create(node, 5000);

	FOR_EACH(length, lengths) {
		struct queues queues = queues_connect(node, defaults);
		struct message answer = message_place(region, *length, 2, *length);

		step("an answer of %zu bytes", *length);
		if (!node->requester) {
			bind_window(&queues, window, span(&data, IBV_ACCESS_REMOTE_WRITE));
			post_receive(&queues, &answer, 0);
		}

		struct target target = exchange_targets(node, &data.message, window->rkey);

		if (node->requester) {
			struct ibv_send_wr write = request(IBV_WR_RDMA_WRITE, &data.message,
							   target);
			struct ibv_send_wr send = request(IBV_WR_SEND_WITH_INV, &answer, target);

			message_fill(&data.message, *length);
			message_fill(&answer, 1);
			send.invalidate_rkey = target.rkey;
			complete(&queues, write);
			complete(&queues, send);
			message_fill(&data.message, 2);
			post_send(&queues, write);
			await(queues.send_cq, 0, IBV_WC_REM_ACCESS_ERR);
			barrier(node);
		} else {
			struct ibv_wc done = await(queues.recv_cq, 0, IBV_WC_SUCCESS);

			CHECK(done.wc_flags & invalidation_flag(node));
			CHECK_EQ(done.invalidated_rkey, window->rkey);
			message_check(&answer, 1);
			barrier(node);
			message_check(&data.message, *length);
		}
		queues_destroy(&queues);
	}
	MUST(ibv_dealloc_mw(window));
	region_destroy(data.region);
	region_destroy(region);
}
