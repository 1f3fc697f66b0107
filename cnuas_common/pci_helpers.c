// SPDX-License-Identifier: GPL-2.0-only OR MIT

/*
 * The wrappers for completion.rs, fault.rs, hypervisor.rs, instance.rs, irq.rs, pci.rs and task.rs.
 * The helpers.c of a module that drives a PCI function includes this file.
 */

#include <asm/cpuid/api.h>
#include <linux/completion.h>
#include <linux/debugfs.h>
#include <linux/fault-inject.h>
#include <linux/idr.h>
#include <linux/pci.h>
#include <linux/sched.h>
#include <linux/workqueue.h>

u32 rust_helper_cpuid_base_hypervisor(const char *signature, u32 leaves)
{
	return cpuid_base_hypervisor(signature, leaves);
}

void rust_helper_cond_resched(void)
{
	cond_resched();
}

static DECLARE_FAULT_ATTR(fault_point);

bool rust_helper_should_fail(void)
{
	return should_fail(&fault_point, 1);
}

struct dentry *rust_helper_fault_create_debugfs_attr(const char *name)
{
	return fault_create_debugfs_attr(name, NULL, &fault_point);
}

void rust_helper_debugfs_remove(struct dentry *dentry)
{
	debugfs_remove(dentry);
}

void rust_helper_init_completion(struct completion *completion)
{
	init_completion(completion);
}

void rust_helper_INIT_DELAYED_WORK(struct delayed_work *work, work_func_t function)
{
	INIT_DELAYED_WORK(work, function);
}

bool rust_helper_queue_delayed_work(struct workqueue_struct *queue, struct delayed_work *work,
				    unsigned long delay)
{
	return queue_delayed_work(queue, work, delay);
}

bool rust_helper_mod_delayed_work(struct workqueue_struct *queue, struct delayed_work *work,
				  unsigned long delay)
{
	return mod_delayed_work(queue, work, delay);
}

static DEFINE_IDA(instances);

int rust_helper_instance_alloc(void)
{
	return ida_alloc(&instances, GFP_KERNEL);
}

void rust_helper_instance_free(int number)
{
	ida_free(&instances, number);
}
