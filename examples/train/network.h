/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* The sizes of a network with one hidden layer, which tells three spiral arms apart. */
#define INPUTS	3
#define HIDDEN	64
#define CLASSES	3
#define WEIGHTS	(HIDDEN * INPUTS + CLASSES * HIDDEN)

/* The samples of one step, on all ranks together. */
#define BATCH	768
#define STEPS	150

/* Of each block. */
#define THREADS	64
