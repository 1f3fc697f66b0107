// SPDX-License-Identifier: GPL-2.0-only OR MIT
//
// gloo_allreduce DEVICE RANK RANKS FOLDER
//
// Sums 1 MiB over the ranks, on Gloo's ibverbs transport, and checks every element. The ranks find
// each other through FOLDER, which they share and which starts empty. Gloo throws if a step fails.

#include <err.h>

#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

#include <gloo/allreduce_ring_chunked.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

constexpr int COUNT = 1 << 17;
constexpr int ROUNDS = 10;

// A value that depends on all three arguments, so that data from the wrong rank, index or round
// fails the check.
static uint64_t element(uint64_t from, uint64_t index, uint64_t round)
{
	return (from << 56 | round << 40 | index) * 0x9e3779b97f4a7c15;
}

// Waits until all of this rank's sends have completed. Gloo aborts if a buffer is destroyed while a
// send from it is incomplete, and neither its algorithms nor its barriers wait for their last
// sends. Sends complete in order, so it is enough to wait for one more to each peer.
static void take_leave(gloo::Context &context)
{
	const int slot = context.nextSlot();

	for (int peer = 0; peer < context.size; peer++) {
		if (peer == context.rank)
			continue;
		int ours = 0, theirs;
		auto inbox = context.getPair(peer)->createRecvBuffer(slot, &theirs, sizeof(theirs));
		auto outbox = context.getPair(peer)->createSendBuffer(slot, &ours, sizeof(ours));

		outbox->send();
		outbox->waitSend();
		inbox->waitRecv();
	}
}

int main(int argc, char **argv)
{
	if (argc != 5)
		errx(2, "usage: gloo_allreduce DEVICE RANK RANKS FOLDER");
	const int rank = std::stoi(argv[2]), ranks = std::stoi(argv[3]);

	auto device = gloo::transport::ibverbs::CreateDevice({ .name = argv[1], .port = 1, .index = 0 });
	auto context = std::make_shared<gloo::rendezvous::Context>(rank, ranks);
	gloo::rendezvous::FileStore store(argv[4]);
	context->connectFullMesh(store, device);

	// The newer gloo::allreduce() needs unbound buffers, which this transport lacks.
	std::vector<uint64_t> data(COUNT);
	gloo::AllreduceRingChunked<uint64_t> allreduce(context, { data.data() }, COUNT);

	for (int round = 1; round <= ROUNDS; round++) {
		for (int i = 0; i < COUNT; i++)
			data[i] = element(rank, i, round);
		allreduce.run();
		for (int i = 0; i < COUNT; i++) {
			uint64_t sum = 0;

			for (int from = 0; from < ranks; from++)
				sum += element(from, i, round);
			if (data[i] != sum)
				errx(1, "rank %d: element %d of round %d is wrong", rank, i, round);
		}
	}

	take_leave(*context);
	std::printf("rank %d of %d: %d results are right\n", rank, ranks, ROUNDS);
}
