// SPDX-License-Identifier: GPL-2.0-only OR MIT

/* The kernel's headers, and wrappers of the inline functions and macros that Rust cannot call. */

#include <linux/capability.h>
#include <linux/dma-mapping.h>
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/pid.h>
#include <linux/scatterlist.h>
#include <linux/sched/signal.h>
#include <linux/wait.h>

#include "../../cnuas_common/dma_buf_helpers.c"
#include "../../cnuas_common/helpers.c"
#include "../../cnuas_common/pci_helpers.c"

const gfp_t RUST_CONST_HELPER_GFP_KERNEL_ACCOUNT = GFP_KERNEL_ACCOUNT;
const vm_flags_t RUST_CONST_HELPER_VM_MAYSHARE = VM_MAYSHARE;

int rust_helper_pci_domain_nr(struct pci_bus *bus)
{
	return pci_domain_nr(bus);
}

void rust_helper_dma_set_max_seg_size(struct device *dev, unsigned int size)
{
	dma_set_max_seg_size(dev, size);
}

void rust_helper_dma_set_seg_boundary(struct device *dev, unsigned long mask)
{
	dma_set_seg_boundary(dev, mask);
}

int rust_helper_dma_mapping_error(struct device *dev, dma_addr_t address)
{
	return dma_mapping_error(dev, address);
}

void rust_helper_dma_unmap_sgtable(struct device *dev, struct sg_table *table,
				   enum dma_data_direction direction)
{
	dma_unmap_sgtable(dev, table, direction, 0);
}

struct scatterlist *rust_helper_sg_next(struct scatterlist *entry)
{
	return sg_next(entry);
}

void rust_helper_sg_set_dma_len(struct scatterlist *entry, unsigned int length)
{
	sg_dma_len(entry) = length;
}

void rust_helper_vm_flags_set(struct vm_area_struct *vma, vm_flags_t flags)
{
	vm_flags_set(vma, flags);
}

pgprot_t rust_helper_pgprot_noncached(pgprot_t protection)
{
	return pgprot_noncached(protection);
}

s64 rust_helper_pinned_vm_add_return(struct mm_struct *mm, s64 pages)
{
	return atomic64_add_return(pages, &mm->pinned_vm);
}

unsigned long rust_helper_rlimit(unsigned int resource)
{
	return rlimit(resource);
}

pid_t rust_helper_pid_nr(struct pid *pid)
{
	return pid_nr(pid);
}

void rust_helper_get_task_comm(char (*name)[TASK_COMM_LEN], struct task_struct *task)
{
	get_task_comm(*name, task);
}

void rust_helper_init_waitqueue_head(wait_queue_head_t *queue)
{
	init_waitqueue_head(queue);
}

void rust_helper_wake_up_all(wait_queue_head_t *queue)
{
	wake_up_all(queue);
}

int rust_helper_wait_event_interruptible(wait_queue_head_t *queue, bool (*is_over)(void *),
					 void *data)
{
	return wait_event_interruptible(*queue, is_over(data));
}
