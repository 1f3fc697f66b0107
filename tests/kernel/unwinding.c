// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* A kernel consumer's create calls, with each allocation and command in them failed in turn. */
#include "scenario.h"

/*
 * Each try_* function makes an object with the injection armed, disarms it, and destroys the
 * object. points_left stays non-zero if the call never reached the failing point.
 */

static unsigned int points_left;

static void disarm(void)
{
	points_left = xchg(&current->fail_nth, 0);
}

#define TRY(make, destroy) ({							\
	typeof(make) it = (make);						\
	disarm();								\
	if (!IS_ERR(it))							\
		destroy;							\
	PTR_ERR_OR_ZERO(it);							\
})

static int try_pd(void)
{
	return TRY(ib_alloc_pd(device, 0), ib_dealloc_pd(it));
}

static int try_cq(void)
{
	return TRY(ib_alloc_cq(device, NULL, 256, 0, IB_POLL_WORKQUEUE), ib_free_cq(it));
}

static int try_srq(void)
{
	struct ib_srq_init_attr init = { .attr = { DEPTH, 1 } };

	return TRY(ib_create_srq(pd, &init), ib_destroy_srq(it));
}

static int try_qp(enum ib_qp_type type, struct ib_srq *shared)
{
	struct ib_qp_init_attr init = {
		.qp_type = type,
		.send_cq = cq,
		.recv_cq = cq,
		.srq = shared,
		.cap = { DEPTH, DEPTH, 1, 1, 64 },
	};

	return TRY(ib_create_qp(pd, &init), ib_destroy_qp(it));
}

static int try_rc_qp(void)
{
	return try_qp(IB_QPT_RC, NULL);
}

static int try_uc_qp(void)
{
	return try_qp(IB_QPT_UC, NULL);
}

static int try_ud_qp(void)
{
	return try_qp(IB_QPT_UD, NULL);
}

static int try_qp_on_srq(void)
{
	return try_qp(IB_QPT_RC, srq);
}

static int try_ah(void)
{
	return TRY(rdma_create_ah(pd, &path, 0), rdma_destroy_ah(it, 0));
}

static int try_mr(void)
{
	return TRY(ib_alloc_mr(pd, IB_MR_TYPE_MEM_REG, 16), ib_dereg_mr(it));
}

static int try_multicast(void)
{
	union ib_gid group = { .raw = { [10] = 0xff, 0xff, 239, 1, 2, 3 } };

	return TRY(ERR_PTR(ib_attach_mcast(qp, &group, 0)), ib_detach_mcast(qp, &group, 0));
}

static int walk(const char *name, int (*attempt)(void))
{
	unsigned int points = 0, refusals = 0;

	for (;; points++) {
		int error;

		WRITE_ONCE(current->fail_nth, points + 1);
		error = attempt();
		if (points_left) {
			CHECK(!error);
			break;
		}
		refusals += !!error;
		CHECK(!error || error == -ENOMEM);
		CHECK(!attempt());
	}
	pr_info("%s: %u points, %u refusals\n", name, points, refusals);
	CHECK(refusals);
	return 0;
}

#define WALK(name) walk(#name, try_##name)

int unwinding(void)
{
	CHECK(!make_qp(IB_QPT_UD, cq) && !make_srq());
	return WALK(pd) ?: WALK(cq) ?: WALK(srq) ?: WALK(rc_qp) ?: WALK(uc_qp) ?: WALK(ud_qp) ?:
	       WALK(qp_on_srq) ?: WALK(ah) ?: WALK(mr) ?: WALK(multicast);
}
