// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * mpirun --host vm-a,vm-b ucx_fence
 *
 * Puts ucp_worker_fence() between each pair of one-sided calls (put, get, atomic), and prints for
 * each pair whether the calls took effect in order. MPI only starts the two ranks and exchanges
 * their addresses.
 *
 * The first call is long, and ends at the last word of rank 1's memory. The second touches only
 * that word, so it would get there first if it could overtake.
 */
#include <err.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <ucp/api/ucp.h>

#define COUNT (1 << 18)
#define ROUNDS 3

/*
 * The word's initial value, what the first and the second call store if they are puts, and what an
 * atomic adds.
 */
enum { INITIAL = 1000, FIRST = 2000, SECOND = 3000, ADDEND = 1 };

enum call { PUT, GET, ATOMIC, CALLS };
static const char *const names[CALLS] = { "put", "get", "atomic" };

static ucp_worker_h worker;
static ucp_ep_h peer;
static ucp_rkey_h key;
static uint64_t remote;
static uint64_t memory[COUNT];

#define MUST(call) must(call, #call)

static void must(ucs_status_t status, const char *what)
{
	if (status != UCS_OK)
		errx(1, "%s: %s", what, ucs_status_string(status));
}

static void await(ucs_status_ptr_t request)
{
	if (!UCS_PTR_IS_PTR(request))
		return MUST(UCS_PTR_STATUS(request));
	while (ucp_request_check_status(request) == UCS_INPROGRESS)
		ucp_worker_progress(worker);
	MUST(ucp_request_check_status(request));
	ucp_request_free(request);
}

/* A barrier that keeps UCX's worker running, because UCX executes atomics on the target's CPU. */
static void barrier(void)
{
	MPI_Request request;

	MPI_Ibarrier(MPI_COMM_WORLD, &request);
	for (int done = 0; !done; MPI_Test(&request, &done, MPI_STATUS_IGNORE))
		ucp_worker_progress(worker);
}

/*
 * Starts a call on the last `count` words of the peer's memory. A put takes its data from `words`;
 * a get or an atomic leaves its result there.
 */
static ucs_status_ptr_t start(enum call call, uint64_t *words, size_t count)
{
	static const uint64_t addend = ADDEND;
	ucp_request_param_t plain = {}, fetching = {
		.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
		.datatype = ucp_dt_make_contig(sizeof(addend)),
		.reply_buffer = &words[count - 1],
	};
	uint64_t end = remote + sizeof(memory);
	size_t length = count * sizeof(*words);

	if (call == PUT)
		return ucp_put_nbx(peer, words, length, end - length, key, &plain);
	if (call == GET)
		return ucp_get_nbx(peer, words, length, end - length, key, &plain);
	return ucp_atomic_op_nbx(peer, UCP_ATOMIC_OP_ADD, &addend, 1, end - sizeof(addend), key,
				 &fetching);
}

static void flush(void)
{
	await(ucp_worker_flush_nbx(worker, &(ucp_request_param_t){}));
}

static uint64_t after(enum call call, uint64_t before, uint64_t stored)
{
	return call == PUT ? stored : call == ATOMIC ? before + ADDEND : before;
}

static bool is_ordered(enum call first, enum call second)
{
	uint64_t word = INITIAL, between = after(first, INITIAL, FIRST), final;
	ucs_status_ptr_t earlier, later;

	await(start(PUT, &word, 1));
	flush();
	memory[COUNT - 1] = FIRST;
	word = SECOND;

	earlier = start(first, memory, COUNT);
	MUST(ucp_worker_fence(worker));
	later = start(second, &word, 1);

	await(earlier);
	await(later);
	flush();
	await(start(GET, &final, 1));
	return (first == PUT || memory[COUNT - 1] == INITIAL) &&
	       (second == PUT || word == between) && final == after(second, between, SECOND);
}

static void try_each_pair(void)
{
	for (enum call first = 0; first < CALLS; first++)
		for (enum call second = 0; second < CALLS; second++) {
			bool holds = true;

			for (int round = 0; round < ROUNDS; round++)
				holds &= is_ordered(first, second);
			printf("%s then %s: %s\n", names[first], names[second],
			       holds ? "in order" : "OUT OF ORDER");
		}
}

/*
 * Sends these bytes to the other rank, and returns that rank's bytes, which stay valid until the
 * next call.
 */
static void *exchange(int rank, const void *ours, size_t length)
{
	static char theirs[4096];

	MPI_Sendrecv(ours, length, MPI_BYTE, 1 - rank, 0, theirs, sizeof(theirs), MPI_BYTE,
		     1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	return theirs;
}

int main(int argc, char **argv)
{
	uint64_t own = (uintptr_t)memory;
	ucp_context_h context;
	ucp_address_t *address;
	ucp_mem_h region;
	size_t length;
	void *packed;
	int rank;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MUST(ucp_init(&(ucp_params_t){
		.field_mask = UCP_PARAM_FIELD_FEATURES,
		.features = UCP_FEATURE_RMA | UCP_FEATURE_AMO64,
	}, NULL, &context));
	MUST(ucp_worker_create(context, &(ucp_worker_params_t){}, &worker));
	MUST(ucp_worker_get_address(worker, &address, &length));
	MUST(ucp_ep_create(worker, &(ucp_ep_params_t){
		.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
		.address = exchange(rank, address, length),
	}, &peer));
	MUST(ucp_mem_map(context, &(ucp_mem_map_params_t){
		.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
		.address = memory,
		.length = sizeof(memory),
	}, &region));
	MUST(ucp_rkey_pack(context, region, &packed, &length));
	MUST(ucp_ep_rkey_unpack(peer, exchange(rank, packed, length), &key));
	memcpy(&remote, exchange(rank, &own, sizeof(own)), sizeof(remote));

	if (rank == 0)
		try_each_pair();
	barrier();

	ucp_rkey_buffer_release(packed);
	ucp_rkey_destroy(key);
	await(ucp_ep_close_nbx(peer, &(ucp_request_param_t){}));
	barrier();
	MUST(ucp_mem_unmap(context, region));
	ucp_worker_release_address(worker, address);
	ucp_worker_destroy(worker);
	ucp_cleanup(context);
	return MPI_Finalize();
}
