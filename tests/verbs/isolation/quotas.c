// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* RLIMIT_MEMLOCK and the rdma cgroup are enforced, and destroying an object refunds its charge. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../support/opening.h"
#include "users.h"

#define LOCKED_PAGES 64
#define CGROUPS "/sys/fs/cgroup/"
#define CGROUP CGROUPS "isolation/"
#define OBJECTS 12

/* The number that follows `label` in a file. */
static long number_in(const char *path, const char *label)
{
	char text[4096] = "";
	int file = open(path, O_RDONLY);

	CHECK(read(file, text, sizeof(text) - 1) > 0);
	MUST(close(file));
	return atol(MADE(strstr(text, label)) + strlen(label));
}

static long pinned_pages(void)
{
	return number_in("/proc/self/status", "VmPin:") * 1024 / PAGE;
}

static void *memory;
static struct ibv_cq *any_cq;
static struct ibv_xrcd *any_domain;

/* Defines how to make and destroy one kind of object. */
#define KIND(name, making, destroy)						\
	static void *make_##name(struct node *node) { return making; }		\
	static int destroy_##name(void *object) { return destroy(object); }

#define QP_INIT(type) .qp_type = type, .send_cq = any_cq, .recv_cq = any_cq

static struct ibv_ah *new_ah(struct node *node)
{
	struct ibv_ah_attr path = path_to_peer(node);

	return ibv_create_ah(node->pd, &path);
}

KIND(pd, ibv_alloc_pd(node->context), ibv_dealloc_pd)
KIND(ah, new_ah(node), ibv_destroy_ah)
KIND(mw, ibv_alloc_mw(node->pd, IBV_MW_TYPE_2), ibv_dealloc_mw)
KIND(mr, ibv_reg_mr(node->pd, memory, PAGE, FULL_ACCESS), ibv_dereg_mr)
KIND(cq, ibv_create_cq(node->context, 1, NULL, NULL, 0), ibv_destroy_cq)
KIND(srq, ibv_create_srq(node->pd, &(struct ibv_srq_init_attr){ .attr.max_wr = 1 }), ibv_destroy_srq)
KIND(qp, ibv_create_qp(node->pd, &(struct ibv_qp_init_attr){ QP_INIT(IBV_QPT_RC) }), ibv_destroy_qp)
KIND(xrcd, ibv_open_xrcd(node->context, &(struct ibv_xrcd_init_attr){
	IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT }), ibv_close_xrcd)
KIND(target, ibv_create_qp_ex(node->context, &(struct ibv_qp_init_attr_ex){
	QP_INIT(IBV_QPT_XRC_RECV), .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = any_domain }),
     ibv_destroy_qp)

static const struct kind {
	const char *name;
	void *(*make)(struct node *node);
	int (*destroy)(void *object);
	/* How many pages one such object pins. */
	int pages;
} kinds[] = {
#define ROW(name, pages) { #name, make_##name, destroy_##name, pages }
	ROW(pd, 0), ROW(ah, 0), ROW(mw, 0), ROW(xrcd, 0), ROW(target, 0),
	ROW(mr, 1), ROW(cq, 1), ROW(srq, 1), ROW(qp, 2),
};

/*
 * Checks that exactly `count` objects can be made, and that one more gives `error`. Then destroys
 * them.
 */
static void fill_and_empty(struct node *node, const struct kind *kind, int count, int error)
{
	void *objects[count];

	step("%d of %s", count, kind->name);
	for (int i = 0; i < count; i++)
		objects[i] = MADE(kind->make(node));
	CHECK_REFUSED(kind->make(node), error);
	for (int i = 0; i < count; i++)
		MUST(kind->destroy(objects[i]));
}

static void limit_locked_pages(rlim_t pages)
{
	MUST(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ pages * PAGE, pages * PAGE }));
}

USER_SCENARIO(locked_memory)
{
	const size_t room = (LOCKED_PAGES - 1) * PAGE;

	memory = map(2 * room, 0);
	limit_locked_pages(LOCKED_PAGES);
	/*
	 * This CQ leaves an odd number of pages, so the queue pair that is refused fails after
	 * pinning one of its two rings.
	 */
	any_cq = MADE(make_cq(node));
	FOR_EACH(kind, kinds) {
		if (kind->pages)
			fill_and_empty(node, kind, (LOCKED_PAGES - 1) / kind->pages, ENOMEM);
		CHECK_EQ(pinned_pages(), 1);
	}

	step("one large region, of which each page counts that it touches");
	CHECK_REFUSED(ibv_reg_mr(node->pd, (uint8_t *)memory + 1, room, 0), ENOMEM);
	MUST(ibv_dereg_mr(MADE(ibv_reg_mr(node->pd, memory, room, 0))));

	step("growing a region and a CQ");
	struct ibv_mr *region = MADE(make_mr(node));

	CHECK(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, memory, room, 0));
	CHECK_EQ(errno, ENOMEM);
	CHECK_EQ(ibv_resize_cq(any_cq, LOCKED_PAGES * PAGE / sizeof(struct cnuas_cqe)), ENOMEM);
	CHECK_EQ(pinned_pages(), 2);
	MUST(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, memory, 5 * PAGE, 0));
	MUST(ibv_resize_cq(any_cq, PAGE / sizeof(struct cnuas_cqe)));
	CHECK_EQ(pinned_pages(), 5 + 2);

	step("closing the device with its objects");
	CHECK(make_qp(node));
	MUST(ibv_close_device(node->context));
	CHECK_EQ(pinned_pages(), 0);
}

static void write_to(const char *path, const char *text)
{
	int file = open(path, O_WRONLY);

	CHECK_EQ(write(file, text, strlen(text)), strlen(text));
	MUST(close(file));
}

static long charged(const char *resource)
{
	return number_in(CGROUP "rdma.current", resource);
}

static void use_up_cgroup(struct node *node)
{
	/* These two objects and the node's PD use three of the cgroup's OBJECTS. */
	any_cq = MADE(make_cq(node));
	any_domain = MADE(make_xrcd(node));
	memory = map(PAGE, 0);
	FOR_EACH(kind, kinds) {
		fill_and_empty(node, kind, OBJECTS - 3, EAGAIN);
		CHECK_EQ(charged("hca_object="), 3);
	}

	for (int round = 0; round < 2; round++) {
		step("a second context, and no third");
		struct ibv_context *second = MADE(open_by_write(node->context->device));

		CHECK_REFUSED(open_by_write(node->context->device), EAGAIN);
		CHECK_EQ(charged("hca_handle="), 2);
		MUST(ibv_close_device(second));
	}
}

SCENARIO(rdma_cgroup)
{
	const char *device = ibv_get_device_name(node->context->device);
	char limits[100];

	snprintf(limits, sizeof(limits), "%s hca_handle=2 hca_object=%d", device, OBJECTS);
	write_to(CGROUPS "cgroup.subtree_control", "+rdma");
	MUST(mkdir(CGROUP, 0755));
	write_to(CGROUP "rdma.max", limits);
	write_to(CGROUP "cgroup.procs", "0");
	user_await(user_start(INTRUDER_UID, node, use_up_cgroup));
	write_to(CGROUPS "cgroup.procs", "0");

	step("the end of the user's process has freed the rest");
	CHECK_EQ(charged("hca_handle="), 0);
	CHECK_EQ(charged("hca_object="), 0);

	/*
	 * Lift the limits first. If a cgroup is removed with a limit set, Linux 6.19 writes to the
	 * freed cgroup when the device is removed.
	 */
	snprintf(limits, sizeof(limits), "%s hca_handle=max hca_object=max", device);
	write_to(CGROUP "rdma.max", limits);
	MUST(rmdir(CGROUP));
	write_to(CGROUPS "cgroup.subtree_control", "-rdma");
}
