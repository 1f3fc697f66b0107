// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "users.h"

#include <grp.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static struct ring rings[8];
static unsigned int rings_made;

/*
 * Keeps the device's pages from child processes, so that a user does not inherit root's doorbell
 * page.
 */
static void withhold_device_pages(void)
{
	FILE *maps = MADE(fopen("/proc/self/maps", "r"));
	char line[PATH_MAX];

	while (fgets(line, sizeof(line), maps))
		if (strstr(line, "/dev/infiniband/uverbs"))
			MUST(madvise((void *)strtoul(line, NULL, 16), PAGE, MADV_DONTFORK));
	fclose(maps);
}

pid_t user_start(uid_t user, struct node *node, void (*work)(struct node *node))
{
	withhold_device_pages();

	pid_t process = fork();

	CHECK(process >= 0);
	if (process) {
		/* Cancel this process's deadline. The child's steps have their own. */
		alarm(0);
		return process;
	}
	MUST(close(node->context->cmd_fd));
	MUST(setgroups(0, NULL));
	MUST(setgid(user));
	/* This also drops every capability. */
	MUST(setuid(user));
	MUST(prctl(PR_SET_DUMPABLE, 1));
	MUST(prctl(PR_SET_PDEATHSIG, SIGKILL));
	step("starting as user %u", user);

	struct node fresh = node_reopen(node), own = *node;

	own.context = fresh.context;
	own.pd = fresh.pd;
	work(&own);
	MUST(fflush(stdout));
	_exit(0);
}

pid_t user_await(pid_t process)
{
	int status;

	process = waitpid(process, &status, 0);
	CHECK(process > 0);
	CHECK_EQ(status, 0);
	return process;
}

static void *lend(struct ibv_pd *pd, void *context, size_t length, size_t alignment, uint64_t kind)
{
	(void)pd, (void)context, (void)kind;
	void *memory = MADE(aligned_alloc(alignment, length));

	rings[rings_made++ % ARRAY_SIZE(rings)] = (struct ring){ memory, length };
	return memory;
}

static void take_back(struct ibv_pd *pd, void *context, void *memory, uint64_t kind)
{
	(void)pd, (void)context, (void)kind;
	free(memory);
}

struct node node_exposed(const struct node *node)
{
	struct node exposed = node_alone(node);
	struct ibv_parent_domain_init_attr init = {
		.pd = node->pd,
		.comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS,
		.alloc = lend,
		.free = take_back,
	};

	exposed.pd = MADE(ibv_alloc_parent_domain(node->context, &init));
	return exposed;
}

struct ring recent_ring(unsigned int age)
{
	CHECK(age < rings_made && age < ARRAY_SIZE(rings));
	return rings[(rings_made - 1 - age) % ARRAY_SIZE(rings)];
}

struct ibv_cq *exposed_cq(struct node *node, uint32_t entries)
{
	struct ibv_cq_init_attr_ex init = {
		.cqe = entries,
		.comp_mask = IBV_CQ_INIT_ATTR_MASK_PD,
		.parent_domain = node->pd,
	};

	return ibv_cq_ex_to_cq(MADE(ibv_create_cq_ex(node->context, &init)));
}

void *entries_of(struct ring ring)
{
	return (void *)(ring.control + 1);
}

uint8_t *doorbell_map(struct node *node)
{
	void *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, node->context->cmd_fd,
			  DOORBELL_OFFSET);

	CHECK(page != MAP_FAILED);
	return page;
}

void doorbell_ring(uint8_t *page, size_t offset, uint32_t qpn)
{
	__builtin_ia32_mfence();
	*(volatile uint32_t *)(page + offset) = qpn;
}
