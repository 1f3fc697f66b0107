// SPDX-License-Identifier: GPL-2.0-only OR MIT

/* The kernel's headers, and wrappers of the inline functions and macros that Rust cannot call. */

#include <linux/auxiliary_bus.h>
#include <linux/dma-mapping.h>
#include <linux/etherdevice.h>
#include <linux/ethtool.h>
#include <linux/rtnetlink.h>
#include <linux/tcp.h>
#include <net/dcbnl.h>

#include "../../cnuas_common/helpers.c"
#include "../../cnuas_common/pci_helpers.c"

const gfp_t RUST_CONST_HELPER_GFP_ATOMIC_QUIET = GFP_ATOMIC | __GFP_NOWARN;
const gfp_t RUST_CONST_HELPER_GFP_KERNEL_MAY_FAIL = GFP_KERNEL | __GFP_RETRY_MAYFAIL | __GFP_NOWARN;
const unsigned int RUST_CONST_HELPER_MAX_SKB_FRAGS = MAX_SKB_FRAGS;
const netdev_features_t RUST_CONST_HELPER_NETIF_F_HIGHDMA = NETIF_F_HIGHDMA;
const netdev_features_t RUST_CONST_HELPER_NETIF_F_HW_CSUM = NETIF_F_HW_CSUM;
const netdev_features_t RUST_CONST_HELPER_NETIF_F_RXCSUM = NETIF_F_RXCSUM;
const netdev_features_t RUST_CONST_HELPER_NETIF_F_SG = NETIF_F_SG;
const netdev_features_t RUST_CONST_HELPER_NETIF_F_TSO = NETIF_F_TSO;
const netdev_features_t RUST_CONST_HELPER_NETIF_F_TSO6 = NETIF_F_TSO6;
const netdev_features_t RUST_CONST_HELPER_NETIF_F_TSO_ECN = NETIF_F_TSO_ECN;

void rust_helper_local_bh_disable(void)
{
	local_bh_disable();
}

void rust_helper_local_bh_enable(void)
{
	local_bh_enable();
}

dma_addr_t rust_helper_dma_map_single(struct device *dev, void *data, size_t size,
				      enum dma_data_direction direction)
{
	return dma_map_single(dev, data, size, direction);
}

int rust_helper_dma_mapping_error(struct device *dev, dma_addr_t address)
{
	return dma_mapping_error(dev, address);
}

void rust_helper_dma_unmap_single(struct device *dev, dma_addr_t address, size_t size,
				  enum dma_data_direction direction)
{
	dma_unmap_single(dev, address, size, direction);
}

void rust_helper_dma_unmap_page(struct device *dev, dma_addr_t address, size_t size,
				enum dma_data_direction direction)
{
	dma_unmap_page(dev, address, size, direction);
}

void rust_helper_dma_sync_single_for_cpu(struct device *dev, dma_addr_t address, size_t size,
					 enum dma_data_direction direction)
{
	dma_sync_single_for_cpu(dev, address, size, direction);
}

void rust_helper_dma_sync_single_for_device(struct device *dev, dma_addr_t address, size_t size,
					    enum dma_data_direction direction)
{
	dma_sync_single_for_device(dev, address, size, direction);
}

struct sk_buff *rust_helper___netdev_alloc_skb_ip_align(struct net_device *dev, unsigned int size,
							gfp_t flags)
{
	return __netdev_alloc_skb_ip_align(dev, size, flags);
}

unsigned int rust_helper_skb_headlen(const struct sk_buff *skb)
{
	return skb_headlen(skb);
}

struct skb_shared_info *rust_helper_skb_shinfo(const struct sk_buff *skb)
{
	return skb_shinfo(skb);
}

unsigned int rust_helper_skb_frag_size(const skb_frag_t *fragment)
{
	return skb_frag_size(fragment);
}

dma_addr_t rust_helper_skb_frag_dma_map(struct device *dev, const skb_frag_t *fragment)
{
	return skb_frag_dma_map(dev, fragment);
}

int rust_helper_skb_network_offset(const struct sk_buff *skb)
{
	return skb_network_offset(skb);
}

int rust_helper_skb_tcp_all_headers(const struct sk_buff *skb)
{
	return skb_tcp_all_headers(skb);
}

int rust_helper_skb_checksum_start_offset(const struct sk_buff *skb)
{
	return skb_checksum_start_offset(skb);
}

u16 rust_helper_skb_csum_offset(const struct sk_buff *skb)
{
	return skb->csum_offset;
}

unsigned int rust_helper_skb_ip_summed(const struct sk_buff *skb)
{
	return skb->ip_summed;
}

void rust_helper_skb_set_ip_summed(struct sk_buff *skb, unsigned int kind)
{
	skb->ip_summed = kind;
}

void rust_helper_skb_set_csum(struct sk_buff *skb, __sum16 sum)
{
	skb->csum = csum_unfold(sum);
}

void rust_helper_skb_tx_timestamp(struct sk_buff *skb)
{
	skb_tx_timestamp(skb);
}

void rust_helper_dev_kfree_skb_any(struct sk_buff *skb)
{
	dev_kfree_skb_any(skb);
}

void rust_helper_dev_consume_skb_any(struct sk_buff *skb)
{
	dev_consume_skb_any(skb);
}

struct net_device *rust_helper_alloc_etherdev(int private_size)
{
	return alloc_etherdev(private_size);
}

void *rust_helper_netdev_priv(const struct net_device *dev)
{
	return netdev_priv(dev);
}

void rust_helper_netdev_add_priv_flags(struct net_device *dev, enum netdev_priv_flags flags)
{
	dev->priv_flags |= flags;
}

void rust_helper_netdev_set_dcbnl_ops(struct net_device *dev, const struct dcbnl_rtnl_ops *ops)
{
#ifdef CONFIG_DCB
	dev->dcbnl_ops = ops;
#endif
}

void rust_helper_eth_hw_addr_set(struct net_device *dev, const u8 *address)
{
	eth_hw_addr_set(dev, address);
}

bool rust_helper_netdev_xmit_more(void)
{
	return netdev_xmit_more();
}

bool rust_helper_netdev_is_registered(const struct net_device *dev)
{
	return dev->reg_state == NETREG_REGISTERED;
}

bool rust_helper_netif_running(const struct net_device *dev)
{
	return netif_running(dev);
}

void rust_helper_netif_stop_queue(struct net_device *dev)
{
	netif_stop_queue(dev);
}

void rust_helper_netif_wake_queue(struct net_device *dev)
{
	netif_wake_queue(dev);
}

void rust_helper_netif_tx_disable(struct net_device *dev)
{
	netif_tx_disable(dev);
}

void rust_helper_netif_napi_add(struct net_device *dev, struct napi_struct *napi,
				int (*poll)(struct napi_struct *, int))
{
	netif_napi_add(dev, napi, poll);
}

void rust_helper_napi_schedule(struct napi_struct *napi)
{
	napi_schedule(napi);
}

void rust_helper_napi_gro_receive(struct napi_struct *napi, struct sk_buff *skb)
{
	napi_gro_receive(napi, skb);
}

void rust_helper_skb_set_protocol(struct sk_buff *skb, __be16 protocol)
{
	skb->protocol = protocol;
}
