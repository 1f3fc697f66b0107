// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Endurance and scale. The environment variable COUNT gives the number or the size. */
#include <arpa/inet.h>
#include <malloc.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "scenario.h"

static uint64_t count_wanted(void)
{
	return strtoull(MADE(getenv("COUNT")), NULL, 10);
}

/* A CQ on which the program never spins: it sleeps until the CQ has an event. */
struct sleeper {
	struct ibv_cq *cq;
	uint64_t events;
	/* How often a completion arrived between the poll before arming and the poll after it. */
	uint64_t races;
};

/* Sleeps until any CQ of the channel has an event, and acknowledges it. */
static void take_event(struct sleeper *sleeper)
{
	struct ibv_cq *source;
	void *context;

	MUST(ibv_get_cq_event(sleeper->cq->channel, &source, &context));
	ibv_ack_cq_events(source, 1);
	sleeper->events++;
}

static struct ibv_wc next_success(struct sleeper *sleeper)
{
	struct ibv_wc done;

	while (!ibv_poll_cq(sleeper->cq, 1, &done)) {
		MUST(ibv_req_notify_cq(sleeper->cq, 0));
		if (ibv_poll_cq(sleeper->cq, 1, &done)) {
			sleeper->races++;
			break;
		}
		take_event(sleeper);
	}
	if (done.status != IBV_WC_SUCCESS)
		FAIL("request %lu ended in \"%s\"", done.wr_id, ibv_wc_status_str(done.status));
	return done;
}

#define MAX_BURST 64
/* A little longer than the device needs to wake up, execute a request and go idle again. */
#define MAX_PAUSE_NANOSECONDS 40000

/* A random length from 1 to MAX_BURST. Short ones are more likely. */
static uint64_t burst_length(unsigned int *seed)
{
	int bound = 1 << rand_r(seed) % 7;

	return 1 + rand_r(seed) % bound;
}

/*
 * Spins for a random time, so that the next step finds the device in varying states: busy, going
 * idle or asleep.
 */
static void dither(void)
{
	for (uint64_t end = now() + rand() % MAX_PAUSE_NANOSECONDS; now() < end;)
		;
}

static void expect_number(struct queues *queues, struct words *inbox, uint64_t number)
{
	uint64_t *word = &inbox->values[number % MAX_BURST];
	struct message message = {
		.pieces = { { (uintptr_t)word, sizeof(*word), inbox->region->lkey } },
		.count = 1,
	};

	post_receive(queues, &message, number);
}

static void send_number(struct queues *queues, uint64_t number)
{
	struct ibv_send_wr send = empty_send(number);

	send.send_flags |= IBV_SEND_INLINE;
	send.sg_list = &(struct ibv_sge){ (uintptr_t)&number, sizeof(number), 0 };
	send.num_sge = 1;
	post_send(queues, send);
}

/*
 * Looks for lost doorbells and lost CQ events. The ends take turns to send a burst, with the retry
 * timer off. If a burst's last doorbell or event is lost, nothing later can make up for it, and the
 * scenario hangs.
 */
SCENARIO(event_driven_messages)
{
	struct settings settings = defaults;

	settings.depth = MAX_BURST;
	settings.timeout = 0;
	settings.rnr_retry = 0;

	struct queues queues = queues_connect(node, settings);
	struct sleeper sends = { .cq = queues.send_cq }, receives = { .cq = queues.recv_cq };
	struct words inbox = words_create(node, MAX_BURST);
	uint64_t count = count_wanted(), sent = 0, received = 0, bursts = 0;
	unsigned int mine = now(), theirs;
	struct rusage before, after;

	for (uint64_t number = 0; number < MAX_BURST; number++)
		expect_number(&queues, &inbox, number);
	exchange(node, &mine, &theirs, sizeof(mine));
	MUST(getrusage(RUSAGE_SELF, &before));
	for (bool my_turn = node->requester; sent + received < count; my_turn = !my_turn) {
		uint64_t length = burst_length(my_turn ? &mine : &theirs);

		length = MIN(length, count - sent - received);
		if (bursts++ % 1024 == 0)
			step("the bursts from message %lu on", sent + received);
		if (my_turn) {
			for (uint64_t i = 0; i < length; i++) {
				if (i && i == length - 1)
					dither();
				send_number(&queues, sent + i);
			}
			dither();
			for (; length--; sent++)
				CHECK_EQ(next_success(&sends).wr_id, sent);
			continue;
		}
		for (; length--; received++) {
			CHECK_EQ(next_success(&receives).wr_id, received);
			CHECK_EQ(inbox.values[received % MAX_BURST], received);
			expect_number(&queues, &inbox, received + MAX_BURST);
		}
	}
	MUST(getrusage(RUSAGE_SELF, &after));
	printf("{\"messages\": %lu, \"events\": %lu, \"sleeps\": %ld, \"races\": %lu}\n", received,
	       sends.events + receives.events, after.ru_nvcsw - before.ru_nvcsw,
	       sends.races + receives.races);
	queues_destroy(&queues);
	words_destroy(&inbox);
}

#define CM_PORT 18700
#define CM_PATIENCE_MS 30000

static struct sockaddr_in socket_address(const union ibv_gid *ipv4, int port)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(port) };

	memcpy(&address.sin_addr, &ipv4->raw[12], sizeof(address.sin_addr));
	return address;
}

/*
 * Sleeps until the next event, which must be of this type, and returns its id. If `offer` is not
 * NULL, it receives the event's private data.
 */
static struct rdma_cm_id *await_cm(struct rdma_event_channel *channel, enum rdma_cm_event_type type,
				   struct target *offer)
{
	struct rdma_cm_event *event;

	MUST(rdma_get_cm_event(channel, &event));
	if (event->event != type)
		FAIL("the event is %s (%d), not %s", rdma_event_str(event->event), event->status,
		     rdma_event_str(type));
	if (offer)
		memcpy(offer, event->param.conn.private_data, sizeof(*offer));

	struct rdma_cm_id *id = event->id;

	MUST(rdma_ack_cm_event(event));
	return id;
}

/* Gives a connection a queue pair, two CQs with their channels, and a region. */
static struct buffer furnish(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1, 0 } };

	MUST(rdma_create_qp(id, NULL, &init));
	return buffer_create(&(struct node){ .pd = id->pd }, PAIR_LENGTH);
}

static void hang_up(struct rdma_cm_id *id, struct buffer buffer)
{
	region_destroy(buffer.region);
	rdma_destroy_qp(id);
	MUST(rdma_destroy_id(id));
}

static void connect_and_write(struct rdma_event_channel *channel, struct sockaddr_in server,
			      unsigned int seed)
{
	struct rdma_cm_id *id;
	struct target target;

	MUST(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	MUST(rdma_resolve_addr(id, NULL, (struct sockaddr *)&server, CM_PATIENCE_MS));
	await_cm(channel, RDMA_CM_EVENT_ADDR_RESOLVED, NULL);
	MUST(rdma_resolve_route(id, CM_PATIENCE_MS));
	await_cm(channel, RDMA_CM_EVENT_ROUTE_RESOLVED, NULL);

	struct buffer source = furnish(id);

	MUST(rdma_connect(id, &(struct rdma_conn_param){ .retry_count = 7 }));
	await_cm(channel, RDMA_CM_EVENT_ESTABLISHED, &target);
	message_fill(&source.message, seed);
	post_send(&(struct queues){ .qp = id->qp },
		  request(IBV_WR_RDMA_WRITE, &source.message, target));
	next_success(&(struct sleeper){ .cq = id->send_cq });
	/*
	 * Ask the server to disconnect. If the client disconnected, the server might see that
	 * before it has seen the connection established.
	 */
	post_send(&(struct queues){ .qp = id->qp }, empty_send(0));
	await_cm(channel, RDMA_CM_EVENT_DISCONNECTED, NULL);
	MUST(rdma_disconnect(id));
	hang_up(id, source);
}

static void accept_and_check(struct rdma_event_channel *channel, unsigned int seed)
{
	struct rdma_cm_id *id = await_cm(channel, RDMA_CM_EVENT_CONNECT_REQUEST, NULL);
	struct rdma_event_channel *own = MADE(rdma_create_event_channel());

	/*
	 * Move the connection to its own channel, because the next connect request may arrive
	 * before this connection has ended.
	 */
	MUST(rdma_migrate_id(id, own));

	struct buffer sink = furnish(id);
	struct target target = target_of(&sink.message, sink.region->rkey);

	post_receive(&(struct queues){ .qp = id->qp }, NULL, 0);
	MUST(rdma_accept(id, &(struct rdma_conn_param){ .private_data = &target,
							.private_data_len = sizeof(target) }));
	await_cm(own, RDMA_CM_EVENT_ESTABLISHED, NULL);
	next_success(&(struct sleeper){ .cq = id->recv_cq });
	message_check(&sink.message, seed);
	MUST(rdma_disconnect(id));
	await_cm(own, RDMA_CM_EVENT_DISCONNECTED, NULL);
	hang_up(id, sink);
	rdma_destroy_event_channel(own);
}

/* The pages that this process has mapped, its heap among them. */
static long mapped_pages(void)
{
	FILE *file = MADE(fopen("/proc/self/statm", "r"));
	long pages;

	CHECK_EQ(fscanf(file, "%ld", &pages), 1);
	MUST(fclose(file));
	return pages;
}

#define WARM_CYCLES 10
/*
 * The growth that is allowed. malloc's caches keep a few freed blocks, and its heap grows by 32
 * pages at a time.
 */
#define HEAP_SLACK 8192
#define MAPPED_SLACK 64

SCENARIO(connection_cycles)
{
	struct rdma_event_channel *channel = MADE(rdma_create_event_channel());
	uint64_t count = count_wanted();
	struct rdma_cm_id *listener;
	union ibv_gid peer;
	size_t heap = 0;
	long mapped = 0;

	/* Each end binds an id for the whole run, or librdmacm would close the device between cycles. */
	struct sockaddr_in own = socket_address(&node->address, CM_PORT);

	MUST(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
	MUST(rdma_bind_addr(listener, (struct sockaddr *)&own));
	MUST(rdma_listen(listener, 1));
	exchange(node, &node->address, &peer, sizeof(peer));
	for (uint64_t cycle = 0; cycle < count; cycle++) {
		step("cycle %lu", cycle);
		if (node->requester)
			connect_and_write(channel, socket_address(&peer, CM_PORT), cycle);
		else
			accept_and_check(channel, cycle);
		if (cycle < WARM_CYCLES) {
			mapped = mapped_pages();
			heap = mallinfo2().uordblks;
		}
	}
	step("the provider keeps nothing: %zu bytes of heap became %zu", heap, mallinfo2().uordblks);
	CHECK(mallinfo2().uordblks <= heap + HEAP_SLACK);
	CHECK(mapped_pages() <= mapped + MAPPED_SLACK);
	barrier(node);
	MUST(rdma_destroy_id(listener));
	rdma_destroy_event_channel(channel);
}

#define CROWD_DEPTH 2
#define CROWD_LENGTH 65536
#define CROWD_GOAL 8

/*
 * Checks that no queue pair starves. Both ends keep all their queue pairs full until the slowest
 * has completed CROWD_GOAL requests, so a starved one cannot catch up after the others have
 * finished. Half of the queue pairs write, and half read.
 */
SCENARIO(busy_queue_pairs)
{
	uint64_t count = count_wanted(), behind = count, in_flight = 0, most = 0;
	struct ibv_comp_channel *channel = MADE(ibv_create_comp_channel(node->context));
	struct sleeper sleeper = {
		.cq = MADE(ibv_create_cq(node->context, count * CROWD_DEPTH, NULL, channel, 0)),
	};
	struct buffer source = buffer_create(node, CROWD_LENGTH);
	struct buffer written = buffer_create(node, CROWD_LENGTH);
	struct buffer read = buffer_create(node, CROWD_LENGTH);
	struct queues *all = MADE(calloc(count, sizeof(*all)));
	uint32_t *numbers = MADE(calloc(count, sizeof(*numbers)));
	uint64_t *progress = MADE(calloc(count, sizeof(*progress)));

	for (struct queues *queues = all; queues < all + count; queues++) {
		struct ibv_qp_init_attr init = {
			.qp_type = IBV_QPT_RC,
			.send_cq = sleeper.cq,
			.recv_cq = sleeper.cq,
			.cap = { CROWD_DEPTH, 1, 1, 1, 0 },
		};

		step("making queue pair %td", queues - all);
		*queues = (struct queues){ .node = node, .settings = defaults };
		queues->settings.mtu = IBV_MTU_4096;
		queues->qp = MADE(ibv_create_qp(node->pd, &init));
		numbers[queues - all] = queues->qp->qp_num;
	}
	exchange(node, numbers, numbers, count * sizeof(*numbers));
	for (uint64_t index = 0; index < count; index++) {
		step("starting queue pair %lu", index);
		all[index].peer_qpn = numbers[index];
		queues_start(&all[index]);
	}
	message_fill(&source.message, 1);

	struct ibv_send_wr requests[] = {
		request(IBV_WR_RDMA_WRITE, &source.message,
			exchange_targets(node, &written.message, written.region->rkey)),
		request(IBV_WR_RDMA_READ, &read.message,
			exchange_targets(node, &source.message, source.region->rkey)),
	};
	uint64_t start = now();

	step("all are busy");
	for (; in_flight < count * CROWD_DEPTH; in_flight++) {
		uint64_t index = in_flight % count;

		requests[index % 2].wr_id = index;
		post_send(&all[index], requests[index % 2]);
	}
	while (in_flight) {
		uint64_t index = next_success(&sleeper).wr_id;

		behind -= ++progress[index] == CROWD_GOAL;
		most = MAX(most, progress[index]);
		requests[index % 2].wr_id = index;
		if (behind)
			post_send(&all[index], requests[index % 2]);
		else
			in_flight--;
	}
	printf("each of %lu queue pairs completed from %d to %lu requests in %lu ms\n", count,
	       CROWD_GOAL, most, (now() - start) / 1000000);
	barrier(node);
	message_check(&written.message, 1);
	message_check(&read.message, 1);

	for (uint64_t index = 0; index < count; index++) {
		step("destroying queue pair %lu", index);
		MUST(ibv_destroy_qp(all[index].qp));
	}
	MUST(ibv_destroy_cq(sleeper.cq));
	MUST(ibv_destroy_comp_channel(channel));
	region_destroy(source.region);
	region_destroy(written.region);
	region_destroy(read.region);
	free(progress);
	free(numbers);
	free(all);
}

/* If pings had to wait for the long message, only one would complete during it. */
#define MIN_PINGS 20

/*
 * A ping is a send that the peer's program answers. Its immediate data says whether it is the last
 * one.
 */
static void send_ping(struct queues *queues, bool is_last)
{
	struct ibv_send_wr ping = empty_send(0);

	ping.opcode = IBV_WR_SEND_WITH_IMM;
	ping.imm_data = is_last;
	post_receive(queues, NULL, 0);
	post_send(queues, ping);
}

static bool await_ping(struct queues *queues)
{
	return next_success(&(struct sleeper){ .cq = queues->recv_cq }).imm_data;
}

static void await_sent(struct queues *queues)
{
	next_success(&(struct sleeper){ .cq = queues->send_cq });
}

/* Returns the round trip, in nanoseconds. */
static uint64_t ping(struct queues *queues, bool is_last)
{
	uint64_t start = now();

	send_ping(queues, is_last);
	await_ping(queues);
	await_sent(queues);
	return now() - start;
}

static void answer_pings(struct queues *queues)
{
	for (bool is_last = false; !is_last; await_sent(queues)) {
		is_last = await_ping(queues);
		send_ping(queues, false);
	}
}

static void ping_beside(struct queues *pings, struct queues *bulk, const char *name,
			struct ibv_send_wr long_request)
{
	uint64_t count = 0, worst = 0, start;
	struct ibv_wc done;

	step("pings beside a long %s", name);
	barrier(pings->node);
	if (!pings->node->requester)
		return answer_pings(pings);

	/* Warm up, because the emulator translates code when it first runs it. */
	for (int i = 0; i < MIN_PINGS; i++)
		ping(pings, false);
	start = now();
	post_send(bulk, long_request);
	for (; !ibv_poll_cq(bulk->send_cq, 1, &done); count++) {
		uint64_t round_trip = ping(pings, false);

		worst = MAX(worst, round_trip);
	}
	printf("%lu pings during a %s of %u MiB, which took %lu ms; the worst took %.2f ms\n", count,
	       name, long_request.sg_list->length >> 20, (now() - start) / 1000000, worst / 1e6);
	CHECK_EQ(done.status, IBV_WC_SUCCESS);
	CHECK(count >= MIN_PINGS);
	ping(pings, true);
}

/* COUNT is the message's length in MiB. It is written to the responder, and read back. */
SCENARIO(pings_beside_a_long_message)
{
	struct settings wide = defaults;

	wide.mtu = IBV_MTU_4096;

	struct queues pings = queues_connect(node, defaults), bulk = queues_connect(node, wide);

	step("registering the message");

	struct buffer data = buffer_create(node, count_wanted() << 20);

	step("filling the message");
	if (node->requester)
		message_fill(&data.message, 1);
	post_receive(&pings, NULL, 0);

	struct target target = exchange_targets(node, &data.message, data.region->rkey);

	ping_beside(&pings, &bulk, "write", request(IBV_WR_RDMA_WRITE, &data.message, target));
	if (node->requester)
		message_blank(&data.message);
	ping_beside(&pings, &bulk, "read", request(IBV_WR_RDMA_READ, &data.message, target));
	step("checking the message");
	if (node->requester)
		message_check(&data.message, 1);
	queues_destroy(&pings);
	queues_destroy(&bulk);
	region_destroy(data.region);
}
