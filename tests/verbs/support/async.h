/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Asynchronous events. */
#ifndef ASYNC_H
#define ASYNC_H

#include "node.h"

/* Sleeps until the next event, which must be of this type and for this queue pair, CQ or SRQ. */
void await_async(struct node *node, enum ibv_event_type type, const void *object);
/* Sleeps until the port has an event of this type. Other events are skipped. */
void await_port_event(struct node *node, enum ibv_event_type type);
/* Checks that no event is waiting. */
void check_no_async(struct node *node);

#endif
