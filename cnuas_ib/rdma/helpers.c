// SPDX-License-Identifier: GPL-2.0-only OR MIT

/* The kernel's headers for the RDMA abstractions, and wrappers of their inlines and macros. */

#include <linux/hmm.h>
#include <linux/mm.h>
#include <linux/mmu_notifier.h>
#include <linux/uaccess.h>
#include <net/arp.h>
#include <rdma/ib_addr.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>
#include <rdma/restrack.h>
#include <rdma/uverbs_ioctl.h>

#include "../../cnuas_common/dma_buf_helpers.c"
#include "../../cnuas_common/helpers.c"

struct ib_device *rust_helper_ib_alloc_device(size_t size)
{
	return _ib_alloc_device(size, &init_net);
}

struct device *rust_helper_ib_device_dev(struct ib_device *device)
{
	return &device->dev;
}

enum ib_port_state rust_helper_ib_get_curr_port_state(struct net_device *netdev)
{
	return ib_get_curr_port_state(netdev);
}

enum ib_mtu rust_helper_roce_active_mtu(const struct net_device *netdev)
{
	return iboe_get_mtu(READ_ONCE(netdev->mtu));
}

enum ib_mtu rust_helper_roce_max_mtu(const struct net_device *netdev)
{
	return iboe_get_mtu(netdev->max_mtu);
}

bool rust_helper_netif_running(const struct net_device *netdev)
{
	return netif_running(netdev);
}

void rust_helper_dev_put(struct net_device *netdev)
{
	dev_put(netdev);
}

struct ib_udata *rust_helper_bundle_udata(struct uverbs_attr_bundle *bundle)
{
	return &bundle->driver_udata;
}

struct ib_ucontext *rust_helper_udata_context(struct ib_udata *udata)
{
	return rdma_udata_to_uverbs_attr_bundle(udata)->context;
}

bool rust_helper_ib_access_writable(int flags)
{
	return ib_access_writable(flags);
}

size_t rust_helper_ib_umem_num_dma_blocks(struct ib_umem *umem, unsigned long page_size)
{
	return ib_umem_num_dma_blocks(umem, page_size);
}

bool rust_helper_list_empty(const struct list_head *head)
{
	return list_empty(head);
}

unsigned long rust_helper_clear_user(void __user *to, unsigned long size)
{
	return clear_user(to, size);
}

pgprot_t rust_helper_pgprot_noncached(pgprot_t protection)
{
	return pgprot_noncached(protection);
}

unsigned long rust_helper_page_to_pfn(struct page *page)
{
	return page_to_pfn(page);
}

struct page *rust_helper_virt_to_page(const void *address)
{
	return virt_to_page(address);
}

void rust_helper_get_task_comm(char name[TASK_COMM_LEN], struct task_struct *task)
{
	strscpy_pad(name, task->comm, TASK_COMM_LEN);
}

int rust_helper_current_exit_code(void)
{
	return current->flags & PF_EXITING ? current->exit_code : 0;
}

void *rust_helper_dev_get_platdata(const struct device *dev)
{
	return dev_get_platdata(dev);
}

struct net_device *rust_helper_netdev_notifier_info_to_dev(const void *info)
{
	return netdev_notifier_info_to_dev(info);
}

bool rust_helper_netif_is_lag_port(const struct net_device *netdev)
{
	return netif_is_lag_port(netdev);
}

struct neighbour *rust_helper_ipv4_neigh_lookup_noref(struct net_device *netdev, u32 key)
{
	return __ipv4_neigh_lookup_noref(netdev, key);
}

void rust_helper_neigh_ha_snapshot(u8 *address, const struct neighbour *neighbour,
				   const struct net_device *netdev)
{
	neigh_ha_snapshot((char *)address, neighbour, netdev);
}

bool rust_helper_current_has_fatal_signal(void)
{
	return fatal_signal_pending(current);
}

struct workqueue_struct *rust_helper_alloc_unbound_workqueue(const char *name)
{
	return alloc_workqueue("%s", WQ_UNBOUND, 0, name);
}

unsigned long rust_helper_task_size_max(void)
{
	return TASK_SIZE_MAX;
}

bool rust_helper_mm_get_if_used(struct mm_struct *mm)
{
	return mmget_not_zero(mm);
}

void rust_helper_mm_read_lock(struct mm_struct *mm)
{
	mmap_read_lock(mm);
}

void rust_helper_mm_read_unlock(struct mm_struct *mm)
{
	mmap_read_unlock(mm);
}

bool rust_helper_mmu_interval_read_retry(struct mmu_interval_notifier *notifier, unsigned long seq)
{
	return mmu_interval_read_retry(notifier, seq);
}

void rust_helper_mmu_interval_set_seq(struct mmu_interval_notifier *notifier, unsigned long seq)
{
	mmu_interval_set_seq(notifier, seq);
}

bool rust_helper_mmu_notifier_range_blockable(const struct mmu_notifier_range *range)
{
	return mmu_notifier_range_blockable(range);
}

struct page *rust_helper_hmm_pfn_to_page(unsigned long entry)
{
	return hmm_pfn_to_page(entry);
}

bool rust_helper_is_pci_p2pdma_page(const struct page *page)
{
	return is_pci_p2pdma_page(page);
}

dma_addr_t rust_helper_dma_map_whole_page(struct device *dev, struct page *page,
					  enum dma_data_direction direction)
{
	return dma_map_page(dev, page, 0, PAGE_SIZE, direction);
}

void rust_helper_dma_unmap_whole_page(struct device *dev, dma_addr_t address,
				      enum dma_data_direction direction)
{
	dma_unmap_page(dev, address, PAGE_SIZE, direction);
}

int rust_helper_dma_mapping_error(struct device *dev, dma_addr_t address)
{
	return dma_mapping_error(dev, address);
}

bool rust_helper_dma_need_sync(struct device *dev, dma_addr_t address)
{
	return dma_need_sync(dev, address);
}

struct nlattr *rust_helper_nla_nest_start(struct sk_buff *message, int type)
{
	return nla_nest_start(message, type);
}

void rust_helper_nla_nest_end(struct sk_buff *message, struct nlattr *start)
{
	nla_nest_end(message, start);
}

void *rust_helper_uverbs_attr_get_obj(const struct uverbs_attr_bundle *bundle, u16 id)
{
	return uverbs_attr_get_obj(bundle, id);
}

int rust_helper_uverbs_copy_from_or_zero(void *to, const struct uverbs_attr_bundle *bundle, u16 id,
					 size_t size)
{
	return _uverbs_copy_from_or_zero(to, bundle, id, size);
}
