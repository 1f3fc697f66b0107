// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * gpu_runtime [NAME]
 *
 * Runs the scenarios of libcnuasdev and libcnuasrt: all of them, those of one file, such as
 * "copies.c", or one by its name. It needs two GPUs, which may be held inside the process.
 */
#include <stdio.h>
#include <sys/wait.h>

#include "scenario.h"

extern const struct scenario __start_scenarios[], __stop_scenarios[];

static const struct scenario *current;

int in_a_child(void (*run)(void))
{
	pid_t child = fork();
	int status;

	if (!child) {
		step("%s", current->name);
		run();
		exit(0);
	}
	CHECK_EQ(waitpid(child, &status, 0), child);
	return status;
}

int main(int count, char **words)
{
	int ran = 0, failed = 0;

	if (count > 2)
		FAIL("usage: gpu_runtime [NAME]");
	setlinebuf(stdout);
	for (current = __start_scenarios; current < __stop_scenarios; current++) {
		if (count == 2 && strcmp(words[1], current->file) && strcmp(words[1], current->name))
			continue;

		int status = in_a_child(current->run);
		const char *verdict = WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "FAILED";

		printf("%s: %s ... %s\n", current->file, current->name, status ? verdict : "ok");
		ran++;
		failed += status != 0;
	}
	if (!ran)
		FAIL("there is no scenario or file %s", words[1]);
	printf("%d passed, %d failed\n", ran - failed, failed);
	return failed != 0;
}
