// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * verbs SCENARIO DEVICE ADDRESS [TCP-PORT [RESPONDER]]
 *
 * Runs a scenario on DEVICE, with the GID of ADDRESS.
 *
 * - With neither TCP-PORT nor RESPONDER, the scenario runs alone.
 * - With only TCP-PORT, this is the responder, which waits on that port for the requester.
 * - With both, this is the requester, which connects to the address RESPONDER.
 *
 * On InfiniBand, packets are addressed by LID, and also have a GRH if ADDRESS is IPv6.
 */
#include <stdlib.h>
#include <string.h>

#include "scenario.h"

extern const struct scenario __start_scenarios[], __stop_scenarios[];

static const struct scenario *find(const char *name)
{
	for (const struct scenario *entry = __start_scenarios; entry < __stop_scenarios; entry++)
		if (!strcmp(entry->name, name))
			return entry;
	FAIL("there is no scenario %s", name);
}

int main(int count, char **words)
{
	if (count < 4 || count > 6)
		FAIL("usage: verbs SCENARIO DEVICE ADDRESS [TCP-PORT [RESPONDER]]");

	const struct scenario *scenario = find(words[1]);
	struct node node = node_open(words[2], words[3]);

	if (count == 5)
		node_accept(&node, atoi(words[4]));
	if (count == 6)
		node_connect(&node, atoi(words[4]), words[5]);
	step("%s", scenario->name);
	scenario->run(&node);
	node_close(&node);
	return 0;
}
