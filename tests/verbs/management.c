// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Sends malformed management datagrams to the node whose LID is in $TARGET. */
#include <endian.h>
#include <fcntl.h>
#include <rdma/ib_user_mad.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "scenario.h"

enum { SUBNET = 0x01, PERFORMANCE = 0x04, UNKNOWN_CLASS = 0x0f, DIRECTED = 0x81 };
enum { GET = 0x01, SET = 0x02, SEND = 0x03, UNKNOWN_METHOD = 0x20 };
enum { NODE_INFO = 0x11, PORT_COUNTERS = 0x12, PORT_INFO = 0x15, UNKNOWN_ATTRIBUTE = 0xff42 };
enum { OK, BAD_VERSION = 0x04, BAD_METHOD = 0x08, BAD_ATTRIBUTE = 0x0c, BAD_VALUE = 0x1c };

#define PERMISSIVE 0xffff
#define NO_PORT 200
/* The expected "status" of a request that gets no response. */
#define DROPPED -1

struct mad {
	uint8_t base_version, class, class_version, method;
	uint16_t status;
	uint8_t hop_pointer, hop_count;
	uint64_t transaction;
	uint16_t attribute, reserved;
	uint32_t modifier;
	uint64_t m_key;
	uint16_t dr_slid, dr_dlid;
	uint8_t more_reserved[28], data[64], initial_path[64], return_path[64];
};

struct request {
	const char *name;
	int qp, base_version, class, class_version, method, attribute, port, status;
};

static const struct request requests[] = {
	{ "an SMP that has no response", 0, 1, SUBNET, 1, SEND, NODE_INFO, 0, DROPPED },
	{ "a general MAD on QP0", 0, 1, PERFORMANCE, 1, GET, PORT_COUNTERS, 1, DROPPED },
	{ "a route through no port", 0, 1, DIRECTED, 1, GET, NODE_INFO, 0, DROPPED },
	{ "a MAD that has no response", 1, 1, PERFORMANCE, 1, SEND, PORT_COUNTERS, 1, DROPPED },
	{ "an SMP on QP1", 1, 1, SUBNET, 1, GET, NODE_INFO, 0, DROPPED },

	{ "an SMP's base version", 0, 9, SUBNET, 1, GET, NODE_INFO, 0, BAD_VERSION },
	{ "an SMP's class version", 0, 1, SUBNET, 9, GET, NODE_INFO, 0, BAD_VERSION },
	{ "an SMP's method", 0, 1, SUBNET, 1, UNKNOWN_METHOD, NODE_INFO, 0, BAD_METHOD },
	{ "an SMP's attribute", 0, 1, SUBNET, 1, GET, UNKNOWN_ATTRIBUTE, 0, BAD_ATTRIBUTE },
	{ "a read-only attribute", 0, 1, SUBNET, 1, SET, NODE_INFO, 0, BAD_ATTRIBUTE },
	{ "an SMP's port", 0, 1, SUBNET, 1, GET, PORT_INFO, NO_PORT, BAD_VALUE },
	{ "a LID of zero", 0, 1, SUBNET, 1, SET, PORT_INFO, 0, BAD_VALUE },
	{ "a good SMP", 0, 1, SUBNET, 1, GET, PORT_INFO, 1, OK },

	{ "a MAD's class", 1, 1, UNKNOWN_CLASS, 1, GET, PORT_COUNTERS, 1, BAD_ATTRIBUTE },
	{ "a MAD's base version", 1, 9, PERFORMANCE, 1, GET, PORT_COUNTERS, 1, BAD_VERSION },
	{ "a MAD's class version", 1, 1, PERFORMANCE, 9, GET, PORT_COUNTERS, 1, BAD_VERSION },
	{ "a MAD's method", 1, 1, PERFORMANCE, 1, UNKNOWN_METHOD, PORT_COUNTERS, 1, BAD_METHOD },
	{ "a MAD's attribute", 1, 1, PERFORMANCE, 1, GET, UNKNOWN_ATTRIBUTE, 1, BAD_ATTRIBUTE },
	{ "a MAD's port", 1, 1, PERFORMANCE, 1, GET, PORT_COUNTERS, NO_PORT, BAD_VALUE },
	{ "a good MAD", 1, 1, PERFORMANCE, 1, GET, PORT_COUNTERS, 1, OK },
};

/*
 * Registers a MAD agent on this queue pair, which receives only responses. Returns the agent's id.
 */
static uint32_t register_agent(int umad, int qp)
{
	struct ib_user_mad_reg_req2 agent = { .qpn = qp };

	MUST(ioctl(umad, IB_USER_MAD_REGISTER_AGENT2, &agent));
	return agent.id;
}

static struct mad mad_of(const struct request *request, uint16_t target)
{
	struct mad mad = {
		.base_version = request->base_version,
		.class = request->class,
		.class_version = request->class_version,
		.method = request->method,
		.transaction = htobe64(request - requests),
		.attribute = htobe16(request->attribute),
	};

	if (request->class == PERFORMANCE)
		mad.data[1] = request->port;
	else
		mad.modifier = htobe32(request->port);
	if (request->class == DIRECTED) {
		/*
		 * The MAD travels to the target by LID, and follows its directed route from there.
		 */
		mad.dr_slid = htobe16(target);
		mad.dr_dlid = PERMISSIVE;
		mad.hop_count = 1;
		mad.initial_path[1] = NO_PORT;
	}
	return mad;
}

/* The target drops three packets on VL15 and two for QP1, and answers the others. */
SCENARIO(bad_mads)
{
	uint16_t target = atoi(MADE(getenv("TARGET")));
	int umad = open("/dev/infiniband/umad0", O_RDWR);

	(void)node;
	CHECK(umad >= 0);

	uint32_t agents[] = { register_agent(umad, 0), register_agent(umad, 1) };

	FOR_EACH(request, requests) {
		struct { struct ib_user_mad_hdr header; struct mad mad; } packet = {
			.header = {
				.id = agents[request->qp],
				.timeout_ms = request->status == DROPPED ? 0 : 20000,
				.qpn = htobe32(request->qp),
				.lid = htobe16(target),
			},
			.mad = mad_of(request, target),
		};

		step("%s", request->name);
		CHECK_EQ(write(umad, &packet, sizeof(packet)), sizeof(packet));
		if (request->status == DROPPED)
			continue;
		CHECK_EQ(read(umad, &packet, sizeof(packet)), sizeof(packet));
		CHECK_EQ(packet.header.status, 0);
		CHECK_EQ((uint32_t)be64toh(packet.mad.transaction), request - requests);
		CHECK_EQ(be16toh(packet.mad.status), request->status);
	}
	MUST(close(umad));
}
