// SPDX-License-Identifier: GPL-2.0-only OR MIT

/* The wrappers that cnuas_common needs. Each module's helpers.c includes this file. */

#include <linux/device.h>
#include <linux/spinlock.h>

void rust_helper_mb(void)
{
	mb();
}

unsigned long rust_helper_spin_lock_irqsave(void *lock)
{
	unsigned long flags;

	spin_lock_irqsave((spinlock_t *)lock, flags);
	return flags;
}

bool rust_helper_spin_trylock_irqsave(void *lock, unsigned long *flags)
{
	return spin_trylock_irqsave((spinlock_t *)lock, *flags);
}

void rust_helper_spin_unlock_irqrestore(void *lock, unsigned long flags)
{
	spin_unlock_irqrestore(lock, flags);
}

const char *rust_helper_dev_name(const struct device *dev)
{
	return dev_name(dev);
}
