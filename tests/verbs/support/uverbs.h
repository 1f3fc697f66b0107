/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Raw uverbs commands, which bypass libibverbs and the provider. */
#ifndef UVERBS_H
#define UVERBS_H

#include "../../../uapi/cnuas-abi.h"
#include "node.h"

#define PAGE CNUAS_PAGE_SIZE

/* Maps private, zeroed memory. */
uint8_t *map(size_t length, int flags);
/*
 * Sends a uverbs command, after filling in the header at the start of `request`. `room` is the size
 * of the response buffer. Returns the error number.
 */
int command(struct node *node, uint32_t opcode, void *request, size_t size, size_t room);

struct create_cq {
	struct ib_uverbs_cmd_hdr header;
	struct ib_uverbs_create_cq core;
	struct cnuas_create_cq_request driver;
	uint64_t excess;
};

struct create_qp {
	struct ib_uverbs_cmd_hdr header;
	struct ib_uverbs_create_qp core;
	struct cnuas_create_qp_request driver;
	uint64_t excess;
};

struct create_srq {
	struct ib_uverbs_cmd_hdr header;
	struct ib_uverbs_create_srq core;
	struct cnuas_create_srq_request driver;
	uint64_t excess;
};

/*
 * Sends a copy of the request `good` with one change, and expects `error`. An object that it makes
 * lives until the context is closed.
 */
#define WITH(opcode, change, error) ({						\
	__typeof__(good) request = good;					\
										\
	request.change;								\
	step("%s", #change);							\
	CHECK_EQ(command(node, IB_USER_VERBS_CMD_##opcode, &request, sizeof(request),	\
			 sizeof(response)), error);				\
})

#endif
