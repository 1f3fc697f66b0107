// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * A stream of checked traffic. It runs until it is told to stop or something breaks it, and then
 * reports which of the two happened.
 *
 * Both ends do the same, in rounds: write a pattern to the peer's window, read it back, and send
 * it. They sleep on a completion channel, while a second thread keeps issuing device commands.
 *
 * SIGUSR1 makes an end fork, SIGUSR2 makes it unmap its window, and SIGTERM stops both ends. An end
 * that has failed goes on printing events until DEVICE_FATAL or SIGTERM. The environment variable
 * PAUSE is how many microseconds an end sleeps after each step.
 */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenario.h"

#define ROUNDS_IN_FLIGHT 4
#define INBOXES 16
#define LENGTH PAIR_LENGTH
#define WINDOW_LENGTH (ROUNDS_IN_FLIGHT * LENGTH)
/* This many rounds prove that traffic flows. They are run at the start, and again after SIGTERM. */
#define PROOF_ROUNDS 100
/*
 * More than the kernel's cache of recently freed pages. If the kernel had wrongly freed the
 * unmapped window's pages, a mapping of this size would get them.
 */
#define FRESH_LENGTH (8 << 20)
#define UNTOUCHED 0xee
/* The pause between two device commands, in microseconds. */
#define COMMAND_PERIOD 5000

enum request { WRITE, READ, SEND, REQUESTS_PER_ROUND };

struct stream {
	struct node *node;
	struct queues queues;
	struct buffer sources[ROUNDS_IN_FLIGHT], echoes[ROUNDS_IN_FLIGHT], inboxes[INBOXES];
	struct ibv_mr *window;
	struct target peer_window;
	useconds_t pause;

	/* A request's id is its sequence number in its queue. */
	uint64_t rounds_posted, requests_done, receives_posted, receives_done;
	/* The total number of rounds. It is unlimited until the stream is told to stop. */
	uint64_t rounds;
	bool peer_has_ended;
	/* The first error status on either queue. */
	enum ibv_wc_status failure;

	/* Closing the pipe tells the child to check its memory and exit. */
	pid_t child;
	int child_pipe;
	/*
	 * Memory that was mapped after the window was unmapped. The adapter must not write to it.
	 */
	uint8_t *fresh;

	pthread_t commander;
	atomic_bool commands_stop;
	int command_error;
	uint64_t longest_command;
};

static uint8_t *map_untouched(void *address, size_t length)
{
	void *memory = mmap(address, length, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED_NOREPLACE : 0), -1, 0);

	CHECK(memory != MAP_FAILED);
	return memset(memory, UNTOUCHED, length);
}

static bool is_untouched(const uint8_t *memory, size_t length)
{
	return memory[0] == UNTOUCHED && !memcmp(memory, memory + 1, length - 1);
}

static void *run_commands(void *argument)
{
	struct stream *stream = argument;
	static char memory;

	for (uint64_t last = now(); !stream->commands_stop; usleep(COMMAND_PERIOD + stream->pause)) {
		struct ibv_mr *region = ibv_reg_mr(stream->node->pd, &memory, 1, 0);

		stream->command_error = region ? ibv_dereg_mr(region) : errno;
		if (stream->command_error)
			break;

		uint64_t time = now();

		stream->longest_command = MAX(stream->longest_command, time - last);
		last = time;
	}
	return NULL;
}

static void post_round(struct stream *stream)
{
	uint64_t round = stream->rounds_posted++, slot = round % ROUNDS_IN_FLIGHT;
	struct message *source = &stream->sources[slot].message;
	struct message *echo = &stream->echoes[slot].message;
	struct target window = stream->peer_window;

	window.address += slot * LENGTH;
	message_fill(source, round);
	message_blank(echo);

	struct ibv_send_wr requests[] = {
		[WRITE] = request(IBV_WR_RDMA_WRITE, source, window),
		[READ] = request(IBV_WR_RDMA_READ, echo, window),
		[SEND] = request(IBV_WR_SEND_WITH_IMM, source, window),
	};

	requests[SEND].imm_data = stream->rounds_posted == stream->rounds;
	FOR_EACH(next, requests) {
		next->wr_id = round * REQUESTS_PER_ROUND + (next - requests);
		post_send(&stream->queues, *next);
	}
}

static uint64_t rounds_done(const struct stream *stream)
{
	return stream->requests_done / REQUESTS_PER_ROUND;
}

static void fill_queues(struct stream *stream)
{
	while (stream->receives_posted < stream->receives_done + INBOXES) {
		struct message *inbox = &stream->inboxes[stream->receives_posted % INBOXES].message;

		message_blank(inbox);
		post_receive(&stream->queues, inbox, stream->receives_posted++);
	}
	while (stream->rounds_posted < MIN(rounds_done(stream) + ROUNDS_IN_FLIGHT, stream->rounds))
		post_round(stream);
}

static void wind_down(struct stream *stream)
{
	stream->rounds = MIN(stream->rounds, stream->rounds_posted + PROOF_ROUNDS);
}

static void request_succeeded(struct stream *stream, const struct ibv_wc *done)
{
	uint64_t round = done->wr_id / REQUESTS_PER_ROUND;

	if (done->wr_id % REQUESTS_PER_ROUND != READ)
		return;
	message_check(&stream->echoes[round % ROUNDS_IN_FLIGHT].message, round);
	if (round == PROOF_ROUNDS)
		puts("flowing");
}

static void receive_succeeded(struct stream *stream, const struct ibv_wc *done)
{
	CHECK_EQ(done->byte_len, LENGTH);
	message_check(&stream->inboxes[done->wr_id % INBOXES].message, done->wr_id);
	if (done->imm_data) {
		stream->peer_has_ended = true;
		wind_down(stream);
	}
}

/* Each request must complete once and in order, whatever its status. */
static void drain(struct stream *stream, struct ibv_cq *cq, uint64_t *count,
		  void (*succeeded)(struct stream *, const struct ibv_wc *))
{
	struct ibv_wc done;

	MUST(ibv_req_notify_cq(cq, 0));
	while (ibv_poll_cq(cq, 1, &done)) {
		CHECK_EQ(done.wr_id, (*count)++);
		if (done.status == IBV_WC_SUCCESS)
			succeeded(stream, &done);
		/*
		 * Prefer any other status to a flush, because one queue's flush may be polled
		 * before its cause on the other.
		 */
		else if (!stream->failure || stream->failure == IBV_WC_WR_FLUSH_ERR)
			stream->failure = done.status;
	}
}

/*
 * Forks a child that checks that its copies of the registered memory are private: neither the
 * child's writes nor the adapter's may reach the other side.
 */
static void start_child(struct stream *stream)
{
	int ends[2];
	char byte;

	MUST(pipe(ends));
	stream->child = fork();
	CHECK(stream->child >= 0);
	stream->child_pipe = ends[1];
	MUST(close(ends[!stream->child]));
	if (stream->child)
		return;

	memset(stream->window->addr, UNTOUCHED, WINDOW_LENGTH);
	FOR_EACH(source, stream->sources)
		message_blank(&source->message);
	CHECK_EQ(read(ends[0], &byte, 1), 0);
	CHECK(is_untouched(stream->window->addr, WINDOW_LENGTH));
	FOR_EACH(source, stream->sources)
		message_check_blank(&source->message);
	_exit(0);
}

static void end_child(struct stream *stream)
{
	int status;

	MUST(close(stream->child_pipe));
	CHECK_EQ(waitpid(stream->child, &status, 0), stream->child);
	CHECK_EQ(status, 0);
}

static void obey(struct stream *stream, int signals)
{
	struct signalfd_siginfo signal;

	CHECK_EQ(read(signals, &signal, sizeof(signal)), sizeof(signal));
	if (signal.ssi_signo == SIGUSR1) {
		/* The first child exits while traffic flows, and the second lives until the end. */
		start_child(stream);
		end_child(stream);
		start_child(stream);
		puts("forked");
	} else if (signal.ssi_signo == SIGUSR2) {
		MUST(munmap(stream->window->addr, WINDOW_LENGTH));
		map_untouched(stream->window->addr, WINDOW_LENGTH);
		stream->fresh = map_untouched(NULL, FRESH_LENGTH);
		puts("unmapped");
	} else {
		wind_down(stream);
	}
}

/*
 * Sleeps until a signal or a completion event comes. There is no timeout, so even a dead device
 * must raise its events.
 */
static void sleep_until_news(struct stream *stream, int signals)
{
	struct ibv_comp_channel *channel = stream->queues.channel;
	struct pollfd news[] = { { channel->fd, POLLIN, 0 }, { signals, POLLIN, 0 } };
	struct ibv_cq *cq;
	void *context;

	if (stream->pause)
		usleep(stream->pause);
	CHECK(poll(news, ARRAY_SIZE(news), -1) > 0);
	if (news[1].revents)
		obey(stream, signals);
	if (!news[0].revents)
		return;
	if (!ibv_get_cq_event(channel, &cq, &context)) {
		ibv_ack_cq_events(cq, 1);
		return;
	}
	/*
	 * The kernel is removing the device. It closes the channel before the queues are flushed,
	 * so poll until they are.
	 */
	CHECK_EQ(errno, EIO);
	usleep(1000);
}

static bool has_ended(const struct stream *stream)
{
	if (!stream->failure)
		return rounds_done(stream) == stream->rounds && stream->peer_has_ended;
	return rounds_done(stream) == stream->rounds_posted &&
	       stream->receives_done == stream->receives_posted;
}

static void flow(struct stream *stream, int signals)
{
	for (uint64_t stepped = 0;; sleep_until_news(stream, signals)) {
		drain(stream, stream->queues.send_cq, &stream->requests_done, request_succeeded);
		drain(stream, stream->queues.recv_cq, &stream->receives_done, receive_succeeded);
		if (has_ended(stream))
			return;
		if (!stream->failure)
			fill_queues(stream);
		if (rounds_done(stream) >= stepped + PROOF_ROUNDS)
			step("the rounds from %lu on", stepped = rounds_done(stream));
	}
}

static void report(struct stream *stream, int signals)
{
	struct ibv_context *context = stream->node->context;
	struct pollfd news[] = { { context->async_fd, POLLIN, 0 }, { signals, POLLIN, 0 } };
	struct ibv_async_event event;

	if (stream->failure)
		printf("ended in \"%s\"", ibv_wc_status_str(stream->failure));
	else
		printf("ended in order");
	printf(" after %lu rounds; the longest command took %lu ms\n", rounds_done(stream),
	       stream->longest_command / 1000000);

	step("waiting for events");
	while (poll(news, ARRAY_SIZE(news), stream->failure ? -1 : 0) > 0 && news[0].revents) {
		MUST(ibv_get_async_event(context, &event));
		ibv_ack_async_event(&event);
		if (event.event_type == IBV_EVENT_DEVICE_FATAL) {
			puts("event: DEVICE_FATAL");
			return;
		}
		printf("event: %s\n", ibv_event_type_str(event.event_type));
	}
}

static void set_up(struct stream *stream)
{
	struct node *node = stream->node;
	struct settings settings = defaults;

	/* With the retries, this allows half a second without an answer, as Gloo does. */
	settings.timeout = 14;
	stream->queues = queues_connect(node, settings);
	for (int slot = 0; slot < ROUNDS_IN_FLIGHT; slot++) {
		stream->sources[slot] = buffer_create(node, LENGTH);
		stream->echoes[slot] = buffer_create(node, LENGTH);
	}
	FOR_EACH(inbox, stream->inboxes)
		*inbox = buffer_create(node, LENGTH);
	stream->window = MADE(ibv_reg_mr(node->pd, map_untouched(NULL, WINDOW_LENGTH), WINDOW_LENGTH,
					 FULL_ACCESS));

	struct target window = { (uintptr_t)stream->window->addr, stream->window->rkey };

	exchange(node, &window, &stream->peer_window, sizeof(window));
}

/* All of this must work on a dead device too. */
static void tear_down(struct stream *stream)
{
	if (stream->failure)
		stream->node->control = -1;
	queues_destroy(&stream->queues);
	for (int slot = 0; slot < ROUNDS_IN_FLIGHT; slot++) {
		region_destroy(stream->sources[slot].region);
		region_destroy(stream->echoes[slot].region);
	}
	FOR_EACH(inbox, stream->inboxes)
		region_destroy(inbox->region);
	MUST(ibv_dereg_mr(stream->window));
}

static int catch_signals(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGUSR1);
	sigaddset(&signals, SIGUSR2);
	sigaddset(&signals, SIGTERM);
	MUST(sigprocmask(SIG_BLOCK, &signals, NULL));
	return signalfd(-1, &signals, 0);
}

SCENARIO(stream)
{
	struct stream stream = { .node = node, .rounds = UINT64_MAX };
	int signals = catch_signals();

	setlinebuf(stdout);
	stream.pause = atoi(getenv("PAUSE") ?: "0");
	set_up(&stream);
	MUST(pthread_create(&stream.commander, NULL, run_commands, &stream));
	flow(&stream, signals);
	stream.commands_stop = true;
	MUST(pthread_join(stream.commander, NULL));
	report(&stream, signals);

	if (!stream.failure)
		CHECK_EQ(stream.command_error, 0);
	if (stream.child)
		end_child(&stream);
	if (stream.fresh) {
		CHECK(is_untouched(stream.window->addr, WINDOW_LENGTH));
		CHECK(is_untouched(stream.fresh, FRESH_LENGTH));
	}
	tear_down(&stream);
}
