// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Regions from re-registration, with a chosen iova, from a dma-buf and by import. Each scenario
 * runs alone.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/udmabuf.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "scenario.h"

#define PAGE 4096

/*
 * Checks that the region maps the address `iova` to `bytes`. First a request writes a message there
 * through the R_Key, and then another reads it from there through the L_Key.
 */
static void exercise(struct pair *pair, struct ibv_mr *region, uint8_t *bytes, uint64_t iova)
{
	struct message here = {
		.pieces = { { (uintptr_t)bytes, PAIR_LENGTH, 0 } },
		.count = 1,
		.start = bytes,
		.end = bytes + PAIR_LENGTH,
	};
	struct ibv_send_wr back = pair_request(pair, IBV_WR_RDMA_WRITE);

	message_blank(&here);
	complete(&pair->requester, request(IBV_WR_RDMA_WRITE, &pair->source.message,
					   (struct target){ iova, region->rkey }));
	message_check(&here, 1);
	back.sg_list = &(struct ibv_sge){ iova, PAIR_LENGTH, region->lkey };
	complete(&pair->requester, back);
	pair_check_arrival(pair);
}

static void check_out_of_reach(struct pair *pair, uint64_t iova, uint32_t rkey)
{
	pair_fail(pair,
		  request(IBV_WR_RDMA_WRITE, &pair->source.message, (struct target){ iova, rkey }),
		  IBV_WC_REM_ACCESS_ERR);
}

static uint8_t *map(size_t length, int flags, int file)
{
	void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED | flags, file, 0);

	CHECK(memory != MAP_FAILED);
	return memory;
}

SCENARIO(reregistration)
{
	struct pair pair = pair_connect(node, defaults);
	struct ibv_pd *other_pd = MADE(ibv_alloc_pd(node->context));
	uint8_t *old = map(2 * PAGE, MAP_ANONYMOUS, -1);
	uint8_t *new = map(9 * PAGE, MAP_ANONYMOUS, -1) + 77;
	struct ibv_mr *region = MADE(ibv_reg_mr(node->pd, old, PAIR_LENGTH,
						IBV_ACCESS_LOCAL_WRITE));

	step("more rights");
	check_out_of_reach(&pair, (uintptr_t)old, region->rkey);
	MUST(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, FULL_ACCESS));
	exercise(&pair, region, old, (uintptr_t)old);

	step("other memory");
	MUST(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, new, 8 * PAGE, 0));
	exercise(&pair, region, new + 5 * PAGE, (uintptr_t)new + 5 * PAGE);
	check_out_of_reach(&pair, (uintptr_t)old, region->rkey);

	step("another protection domain, and back");
	MUST(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_PD, other_pd, NULL, 0, 0));
	check_out_of_reach(&pair, (uintptr_t)new, region->rkey);
	CHECK_EQ(ibv_dealloc_pd(other_pd), EBUSY);
	MUST(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_PD, node->pd, NULL, 0, 0));
	exercise(&pair, region, new, (uintptr_t)new);

	step("a change that fails leaves the region as it was");
	CHECK_EQ(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, (void *)PAGE, PAGE, 0),
		 IBV_REREG_MR_ERR_CMD);
	exercise(&pair, region, new, (uintptr_t)new);

	MUST(ibv_dereg_mr(region));
	MUST(ibv_dealloc_pd(other_pd));
	pair_destroy(&pair);
}

SCENARIO(chosen_iova)
{
	static const uint64_t iovas[] = { 123, 0xabcd00000000007b, UINT64_MAX - 8 * PAGE + 124 };
	struct pair pair = pair_connect(node, defaults);
	uint8_t *bytes = map(5 * PAGE, MAP_ANONYMOUS, -1) + 123;

	FOR_EACH(iova, iovas) {
		struct ibv_mr *region = MADE(ibv_reg_mr_iova2(node->pd, bytes, 4 * PAGE, *iova,
							      FULL_ACCESS));

		step("iova %#lx", *iova);
		exercise(&pair, region, bytes + PAGE + 1, *iova + PAGE + 1);
		check_out_of_reach(&pair, (uintptr_t)bytes, region->rkey);
		MUST(ibv_dereg_mr(region));
	}
	pair_destroy(&pair);
}

SCENARIO(dma_buf)
{
	const size_t size = 64 * PAGE, offset = 3 * PAGE + 40, length = 50 * PAGE;
	const uint64_t iova = 0x700000000000 + 40;
	struct pair pair = pair_connect(node, defaults);
	int memory = memfd_create("dma-buf", MFD_ALLOW_SEALING);

	MUST(ftruncate(memory, size));
	MUST(fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK));

	uint8_t *bytes = map(size, 0, memory) + offset;
	struct udmabuf_create create = { .memfd = memory, .size = size };
	int buffer = ioctl(open("/dev/udmabuf", O_RDWR), UDMABUF_CREATE, &create);

	CHECK(buffer >= 0);
	step("the probe of UCX, NCCL and libfabric, and other bad requests");
	CHECK_REFUSED(ibv_reg_dmabuf_mr(node->pd, 0, 0, 0, -1, 0), EBADF);
	CHECK_REFUSED(ibv_reg_dmabuf_mr(node->pd, 0, PAGE, 0, -1, IBV_ACCESS_LOCAL_WRITE), EBADF);
	CHECK_REFUSED(ibv_reg_dmabuf_mr(node->pd, 0, PAGE, 0, memory, FULL_ACCESS), EINVAL);
	CHECK_REFUSED(ibv_reg_dmabuf_mr(node->pd, PAGE, size, 0, buffer, FULL_ACCESS), EINVAL);

	step("part of the buffer, which outlives its file");
	struct ibv_mr *region = MADE(ibv_reg_dmabuf_mr(node->pd, offset, length, iova, buffer,
						       FULL_ACCESS));

	MUST(close(buffer));
	exercise(&pair, region, bytes, iova);
	exercise(&pair, region, bytes + length - PAIR_LENGTH, iova + length - PAIR_LENGTH);
	check_out_of_reach(&pair, iova + length - PAIR_LENGTH + 1, region->rkey);
	MUST(ibv_dereg_mr(region));
	pair_destroy(&pair);
}

/*
 * Whoever has a context's file descriptor can import its PD and regions, and use them on queue
 * pairs of its own.
 */
SCENARIO(imported_objects)
{
	uint8_t *bytes = map(2 * PAGE, MAP_ANONYMOUS, -1);
	struct ibv_mr *original = MADE(ibv_reg_mr(node->pd, bytes, PAIR_LENGTH, FULL_ACCESS));
	struct node importer = *node;

	importer.context = MADE(ibv_import_device(dup(node->context->cmd_fd)));
	importer.pd = MADE(ibv_import_pd(importer.context, node->pd->handle));
	CHECK_REFUSED(ibv_import_mr(importer.pd, original->handle + 1000), ENOENT);

	struct ibv_mr *region = MADE(ibv_import_mr(importer.pd, original->handle));
	struct pair theirs = pair_connect(&importer, defaults), ours = pair_connect(node, defaults);

	CHECK_EQ(region->length, PAIR_LENGTH);
	CHECK_EQ(region->rkey, original->rkey);
	exercise(&theirs, region, bytes, (uintptr_t)bytes);
	pair_destroy(&theirs);

	step("the owner goes on after the importer has left");
	ibv_unimport_mr(region);
	ibv_unimport_pd(importer.pd);
	MUST(ibv_close_device(importer.context));
	exercise(&ours, original, bytes, (uintptr_t)bytes);
	pair_destroy(&ours);
	MUST(ibv_dereg_mr(original));
}
