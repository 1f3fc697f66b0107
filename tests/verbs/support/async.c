// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "async.h"

#include <poll.h>

#include "check.h"

static struct ibv_async_event next_event(struct node *node)
{
	struct ibv_async_event event;

	MUST(ibv_get_async_event(node->context, &event));
	ibv_ack_async_event(&event);
	return event;
}

void await_async(struct node *node, enum ibv_event_type type, const void *object)
{
	struct ibv_async_event event = next_event(node);

	if (event.event_type != type)
		FAIL("the event is \"%s\", not \"%s\"", ibv_event_type_str(event.event_type),
		     ibv_event_type_str(type));
	CHECK(event.element.qp == object);
}

void await_port_event(struct node *node, enum ibv_event_type type)
{
	struct ibv_async_event event;

	do
		event = next_event(node);
	while (event.event_type != type);
	CHECK_EQ(event.element.port_num, PORT);
}

void check_no_async(struct node *node)
{
	if (poll(&(struct pollfd){ .fd = node->context->async_fd, .events = POLLIN }, 1, 0))
		FAIL("an extra event: \"%s\"", ibv_event_type_str(next_event(node).event_type));
}
