// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * insmod drill.ko fault=NAME
 *
 * Commits a fault on purpose, for the debug kernel to report. None of them does any harm.
 */
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/slab.h>

static char *fault = "";
module_param(fault, charp, 0);

/* Leaks several objects, because a stale copy of a pointer may hide any one from kmemleak. */
static void leak(void)
{
	for (int i = 0; i < 16; i++)
		WARN_ON(!kstrdup("a drill", GFP_KERNEL));
}

static void nest(struct mutex *outer, struct mutex *inner)
{
	guard(mutex)(outer);
	guard(mutex)(inner);
}

static void lock_order(void)
{
	static DEFINE_MUTEX(one);
	static DEFINE_MUTEX(other);

	nest(&one, &other);
	nest(&other, &one);
}

static void atomic_sleep(void)
{
	static DEFINE_SPINLOCK(lock);

	guard(spinlock)(&lock);
	might_sleep();
}

static void dma_size(void)
{
	struct pci_dev *adapter __free(pci_dev_put) = pci_get_device(0x1af4, 0x10f8, NULL);
	void *data __free(kfree) = kzalloc(64, GFP_KERNEL);
	dma_addr_t address;

	if (!adapter || !data)
		return;
	address = dma_map_single(&adapter->dev, data, 64, DMA_TO_DEVICE);
	if (!dma_mapping_error(&adapter->dev, address))
		dma_unmap_single(&adapter->dev, address, 32, DMA_TO_DEVICE);
}

static const struct {
	const char *name;
	void (*commit)(void);
} faults[] = {
	{ "leak", leak },
	{ "lock_order", lock_order },
	{ "atomic_sleep", atomic_sleep },
	{ "dma_size", dma_size },
};

/* Not __init, so that a later report can still name this function. */
static int drill_init(void)
{
	for (int i = 0; i < ARRAY_SIZE(faults); i++) {
		if (!strcmp(fault, faults[i].name)) {
			faults[i].commit();
			return 0;
		}
	}
	return -EINVAL;
}
module_init(drill_init);

/* A module with no exit function cannot be removed. */
static void __exit drill_exit(void)
{
}
module_exit(drill_exit);

MODULE_DESCRIPTION("Faults for the debug kernel to report");
MODULE_LICENSE("Dual MIT/GPL");
