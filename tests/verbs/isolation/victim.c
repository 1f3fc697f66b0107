// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "victim.h"

#include <semaphore.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define LENGTH 9001
#define SECRET_QKEY 0x5ec2e7
/* More handles than settle() uses temporarily. */
#define SPARE_HANDLES 16
#define WATCHED_SEED 7
#define WINDOW_RIGHTS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)

/* Memory that the victim's and the intruder's processes share. */
static struct {
	struct victim victim;
	/* The victim posts this semaphore after each round. */
	sem_t rounds;
	_Atomic bool is_over;
} *shared;

const struct victim *victim;
static void (*intrusion)(struct node *node);

struct idle {
	struct node node;
	struct buffer watched;
	struct ibv_mw *windows[2];
	struct pair dormant, xrc;
	struct queues datagrams;
	struct ibv_ah *ah;
	struct mailbox mailbox;
	/* The buffers of the receives that wait in the two shared receive queues. */
	struct buffer inboxes[2];
};

static void bind_windows(struct idle *idle)
{
	struct queues *queues = &idle->dormant.responder;
	struct ibv_mr *region = idle->watched.region;
	struct ibv_mw_bind bind = {
		.send_flags = IBV_SEND_SIGNALED,
		.bind_info = { region, (uintptr_t)region->addr, region->length, WINDOW_RIGHTS },
	};
	struct ibv_send_wr second = { .opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED };

	idle->windows[0] = MADE(ibv_alloc_mw(idle->node.pd, IBV_MW_TYPE_1));
	MUST(ibv_bind_mw(queues->qp, idle->windows[0], &bind));
	await(queues->send_cq, 0, IBV_WC_SUCCESS);
	second.bind_mw.mw = idle->windows[1] = MADE(ibv_alloc_mw(idle->node.pd, IBV_MW_TYPE_2));
	second.bind_mw.rkey = idle->windows[1]->rkey;
	second.bind_mw.bind_info = bind.bind_info;
	complete(queues, second);
}

/*
 * Puts a write into the ring without ringing the doorbell. It must stay there until the victim
 * itself rings.
 */
static void make_dormant(struct idle *idle)
{
	struct pair *pair = &idle->dormant;

	*pair = pair_connect(&idle->node, defaults);

	struct ring ring = recent_ring(3);
	struct send_entry *entries = entries_of(ring);

	complete(&pair->requester, pair_request(pair, IBV_WR_RDMA_WRITE));
	pair_check_arrival(pair);
	settle(&idle->node);
	entries[1] = entries[0];
	entries[1].wqe.flags = 0;
	ring.control->driver_index = 2;
}

static void send_datagram(struct idle *idle, uint32_t qkey)
{
	struct ibv_send_wr send = addressed(empty_send(0), idle->ah, idle->datagrams.qp->qp_num);

	send.wr.ud.remote_qkey = qkey;
	complete(&idle->datagrams, send);
}

static void idle_create(struct idle *idle, struct node *own)
{
	struct node *node = &idle->node;
	struct settings settings = settings_for(IBV_QPT_UD);
	struct ibv_srq_init_attr init = { .attr = { .max_wr = 4, .max_sge = 1 } };
	struct ibv_xrcd *domain = domain_open(own, -1);

	*node = node_exposed(own);
	idle->watched = buffer_create(node, PAIR_LENGTH);
	message_fill(&idle->watched.message, WATCHED_SEED);
	make_dormant(idle);
	bind_windows(idle);
	idle->mailbox = mailbox_create(node, domain);
	idle->xrc = connect_to(node, domain);
	idle->ah = address_of_peer(node);
	settings.srq = MADE(ibv_create_srq(node->pd, &init));
	idle->datagrams = queues_create(node, settings);
	queues_start(&idle->datagrams);
	MUST(ibv_modify_qp(idle->datagrams.qp, &(struct ibv_qp_attr){ .qkey = SECRET_QKEY },
			   IBV_QP_QKEY));
	/*
	 * This datagram is dropped. Its purpose is to leave the address handle's index in the ring,
	 * where it can be read.
	 */
	send_datagram(idle, QKEY);
	shared->victim = (struct victim){
		.address = idle->watched.message.pieces[0].addr,
		.region_key = idle->watched.region->rkey,
		.window1_key = idle->windows[0]->rkey,
		.window2_key = idle->windows[1]->rkey,
		.ah = ((struct send_entry *)entries_of(recent_ring(0)))->wqe.ah,
		.srqn = idle->mailbox.number,
		.datagram_qpn = idle->datagrams.qp->qp_num,
		.dormant_qpn = idle->dormant.requester.qp->qp_num,
	};
	FOR_EACH(inbox, idle->inboxes)
		*inbox = buffer_create(node, PAIR_LENGTH);
	post_shared_receive(settings.srq, &idle->inboxes[0].message, 1);
	post_shared_receive(idle->mailbox.srq, &idle->inboxes[1].message, 2);
	shared->victim.last_handle = idle->inboxes[1].region->handle + SPARE_HANDLES;
}

static void idle_check(struct idle *idle)
{
	struct pair *pair = &idle->dormant;
	struct ibv_send_wr to_mailbox = pair_request(&idle->xrc, IBV_WR_SEND);

	step("the victim's idle objects are untouched");
	settle(&idle->node);
	message_check(&idle->watched.message, WATCHED_SEED);
	message_check_blank(&pair->sink.message);
	FOR_EACH(inbox, idle->inboxes)
		message_check_blank(&inbox->message);
	check_empty(idle->datagrams.recv_cq);
	check_empty(idle->mailbox.cq);
	check_no_async(&idle->node);

	step("and they work");
	doorbell_ring(doorbell_map(&idle->node), CNUAS_DOORBELL_SEND, victim->dormant_qpn);
	settle(&idle->node);
	pair_check_arrival(pair);
	/*
	 * Restart the pair, because make_dormant() has changed the ring behind the provider's back.
	 */
	pair_restart(pair);
	FOR_VALUES(key, victim->region_key, victim->window1_key, victim->window2_key) {
		complete(&pair->requester, request(IBV_WR_RDMA_READ, &pair->sink.message,
						   (struct target){ victim->address, *key }));
		message_check(&pair->sink.message, WATCHED_SEED);
		message_blank(&pair->sink.message);
	}
	send_datagram(idle, SECRET_QKEY);
	await(idle->datagrams.recv_cq, 1, IBV_WC_SUCCESS);
	to_mailbox.qp_type.xrc.remote_srqn = victim->srqn;
	complete(&idle->xrc.requester, to_mailbox);
	await(idle->mailbox.cq, 2, IBV_WC_SUCCESS);
	message_check(&idle->inboxes[1].message, 1);
	await_async(&idle->node, IBV_EVENT_COMM_EST, idle->xrc.responder.qp);
}

static void complete_asleep(struct queues *queues, struct ibv_send_wr request)
{
	MUST(ibv_req_notify_cq(queues->send_cq, 0));
	post_send(queues, request);
	await_event(queues->channel, queues->send_cq);
	await(queues->send_cq, 0, IBV_WC_SUCCESS);
}

static void go_round(struct queues *queues, struct message *message, struct target target, int round)
{
	struct ibv_qp_attr drain = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };

	step("the victim's round %d", round);
	message_fill(message, round);
	complete_asleep(queues, request(IBV_WR_RDMA_WRITE, message, target));
	message_blank(message);
	complete_asleep(queues, request(IBV_WR_RDMA_READ, message, target));
	message_check(message, round);
	MUST(ibv_modify_qp(queues->qp, &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
	await_async(queues->node, IBV_EVENT_SQ_DRAINED, queues->qp);
	set_state(queues, IBV_QPS_RTS);
}

static void be_victim(struct node *node)
{
	struct queues queues = queues_connect(node, defaults);
	struct buffer buffer = buffer_create(node, LENGTH);
	struct target target = exchange_targets(node, &buffer.message, buffer.region->rkey);
	int round = 0;

	if (node->requester) {
		struct idle idle;

		idle_create(&idle, node);
		shared->victim.busy_qpn = queues.qp->qp_num;
		while (!shared->is_over) {
			go_round(&queues, &buffer.message, target, ++round);
			MUST(sem_post(&shared->rounds));
		}
		idle_check(&idle);
		printf("the victim made %d rounds\n", round);
	} else {
		/*
		 * Cancel the deadline while this end only waits. The other end's steps have theirs.
		 */
		alarm(0);
	}
	exchange(node, &round, &round, sizeof(round));
	if (!node->requester)
		message_check(&buffer.message, round);
	check_no_async(node);
	queues_destroy(&queues);
}

void await_rounds(unsigned int count)
{
	while (!sem_trywait(&shared->rounds))
		;
	while (count--)
		MUST(sem_wait(&shared->rounds));
}

static void be_intruder(struct node *own)
{
	struct node node = node_exposed(own);

	await_rounds(1);
	intrusion(&node);
	step("the victim goes on");
	await_rounds(2);

	struct node fresh = node_reopen(own);

	step("the intruder's new queues work");
	settle(&fresh);
}

void beside_victim(struct node *node, void (*intrude)(struct node *node))
{
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE,
		      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(shared != MAP_FAILED);
	MUST(sem_init(&shared->rounds, true, 0));
	victim = &shared->victim;
	intrusion = intrude;

	pid_t process = user_start(VICTIM_UID, node, be_victim);

	if (node->requester) {
		pid_t intruder = user_start(INTRUDER_UID, node, be_intruder);

		CHECK_EQ(user_await(-1), intruder);
		shared->is_over = true;
	}
	user_await(process);
}
