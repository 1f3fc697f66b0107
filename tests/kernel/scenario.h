/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* What all scenarios share. Any of these objects that a scenario leaves is destroyed afterwards. */
#ifndef SCENARIO_H
#define SCENARIO_H

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/etherdevice.h>
#include <linux/module.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_verbs.h>

#define PORT 1
#define IPV4_GID 1
#define DEPTH 8
#define QKEY 0x1234
#define IMMEDIATE cpu_to_be32(0x01020304)
#define GRH sizeof(struct ib_grh)
#define HALF (2 * PAGE_SIZE)
#define REMOTE (IB_ACCESS_REMOTE_WRITE | IB_ACCESS_REMOTE_READ | IB_ACCESS_REMOTE_ATOMIC | \
		IB_ACCESS_FLUSH_GLOBAL)
#define PATIENCE (60 * HZ)

#define CHECK(condition) do {							\
	if (!(condition)) {							\
		pr_err("line %d: %s is false\n", __LINE__, #condition);		\
		return -EIO;							\
	}									\
} while (0)

/*
 * Stores the result of a call in `object`, or fails the scenario if the result is an error pointer.
 */
#define MAKE(object, call) do {							\
	typeof(object) made = (call);						\
	CHECK(!IS_ERR(made));							\
	(object) = made;							\
} while (0)

extern struct ib_device *device;
extern struct ib_pd *pd;
extern struct ib_cq *cq;
extern struct ib_srq *srq;
extern struct ib_qp *qp;
extern struct ib_mr *mr;
extern struct ib_ah *ah;
extern struct rdma_ah_attr path;
/* Sends come from the first half, and receives land in the second. */
extern u8 *buffer;
extern dma_addr_t bus;
extern struct ib_wc wc;
extern struct completion died, ran_low, last_wqe;

int move_to(enum ib_qp_state state);
int start(void);
/* Makes `srq`. A queue pair that is made afterwards takes its receives from it. */
int make_srq(void);
int make_qp(enum ib_qp_type type, struct ib_cq *completions);
void destroy_qp(void);
int receive(u64 id);
int send(u64 id, u32 length, int flags);
/* Sleeps until the CQ has a completion. Returns false after PATIENCE. */
bool has_completion(void);
/* These two poll one completion into `wc`, and return whether it is the expected one. */
bool completes(u64 id, enum ib_wc_status status);
bool arrives(u64 id, u32 length, u32 header);

/* The scenarios. */
int connected(void);
int datagrams(void);
int stale_completions(void);
int shared_receives(void);
int multicast(void);
int draining(void);
int leaking(void);
int dead_device(void);
int dead_device_with_srq(void);
int fast_registration(void);
int atomics(void);
int placement(void);
int unwinding(void);

#endif
