/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * What only the kernel shares with the device: registers, commands, events and
 * the Ethernet queues. docs/hardware.md gives the protocols.
 *
 * The conventions are those of cnuas-abi.h. An address is a bus address.
 */
#ifndef CNUAS_HW_H
#define CNUAS_HW_H

#include "cnuas-abi.h"

/* Changes only when an older driver could no longer work. */
#define CNUAS_HW_VERSION		1

/* Registers: 32 bits wide, in CNUAS_BAR_REGISTERS */

#define CNUAS_BAR_REGISTERS		0
#define CNUAS_BAR_DOORBELLS		2	/* a page for each context */
#define CNUAS_REGISTERS_SIZE		0x1000

#define CNUAS_REG_VERSION		0x00	/* read: CNUAS_HW_VERSION */
#define CNUAS_REG_HEALTH		0x04	/* read: CNUAS_HEALTHY, or the device is dead */
#define CNUAS_REG_RESET			0x08	/* write: reset; read: how many have completed */
#define CNUAS_REG_EMULATED		0x0c	/* write: 1, if QEMU translates this machine's code */
#define CNUAS_REG_COMMAND_LOW		0x10	/* write: the address of the command queue */
#define CNUAS_REG_COMMAND_HIGH		0x14
#define CNUAS_REG_COMMAND_DOORBELL	0x18	/* write: anything */
#define CNUAS_REG_EQ_DOORBELL		0x20	/* write: an event queue's number */
#define CNUAS_REG_ETH_DOORBELL		0x28	/* write: zero */
#define CNUAS_REG_FENCE			0x30	/* write: start a fence; read: CNUAS_FENCED once it is over */

#define CNUAS_HEALTHY			0x4f4b4159
#define CNUAS_FENCED			1

/* MSI-X vectors. Only that of commands is fixed; the driver assigns the others to queues. */
#define CNUAS_VECTORS			8
#define CNUAS_VECTOR_COMMAND		0

/* The command queue */

#define CNUAS_MAX_REQUEST		15360
#define CNUAS_MAX_REPLY			896

/* Page-aligned and contiguous. It holds one command at a time. */
struct cnuas_command_queue {
	__u32 submitted;	/* the driver changes this last */
	__u32 opcode;		/* CNUAS_CMD_* */
	__u32 request_length;
	__u32 reply_length;	/* the device writes exactly this many bytes of reply */
	__u32 is_polling;	/* while this is not zero, a completion raises no interrupt */
	__u32 driver_reserved[11];
	__u32 completed;	/* the device copies submitted here, as its last step */
	__u32 status;		/* CNUAS_STATUS_* */
	__u32 device_reserved[14];
	__u8 reply[CNUAS_MAX_REPLY];
	__u8 request[CNUAS_MAX_REQUEST];
};

#define CNUAS_STATUS_OK			0
#define CNUAS_STATUS_UNSUPPORTED	1	/* EOPNOTSUPP */
#define CNUAS_STATUS_INVALID		2	/* EINVAL */
#define CNUAS_STATUS_NO_OBJECT		3	/* ENOENT */
#define CNUAS_STATUS_IN_USE		4	/* EBUSY */
#define CNUAS_STATUS_NO_RESOURCES	5	/* ENOMEM */
#define CNUAS_STATUS_BAD_ADDRESS	6	/* EFAULT */

/*
 * Commands, with request -> reply. Both structures grow only at the end. If one
 * is shorter than expected, the missing bytes count as zero. If a request is
 * longer, it is refused unless the extra bytes are zero.
 */
#define CNUAS_CMD_QUERY_DEVICE		0x01	/* -> cnuas_device_info */
#define CNUAS_CMD_QUERY_PORT		0x02	/* -> cnuas_port_info */
#define CNUAS_CMD_QUERY_ETH_COUNTERS	0x03	/* -> cnuas_eth_counters */
#define CNUAS_CMD_QUERY_RDMA_COUNTERS	0x04	/* -> cnuas_rdma_counters */
#define CNUAS_CMD_LOAD_PAGES		0x10	/* cnuas_load_pages -> cnuas_object */
#define CNUAS_CMD_DROP_PAGES		0x11	/* cnuas_object */
#define CNUAS_CMD_CREATE_EQ		0x12	/* cnuas_create_eq */
#define CNUAS_CMD_DESTROY_EQ		0x13	/* cnuas_object */
#define CNUAS_CMD_SET_ETH_PORT		0x20	/* cnuas_eth_port */
#define CNUAS_CMD_SET_ETH_FILTER	0x21	/* cnuas_eth_filter */
#define CNUAS_CMD_START_ETH		0x22	/* cnuas_start_eth */
#define CNUAS_CMD_STOP_ETH		0x23
#define CNUAS_CMD_QUERY_PFC		0x24	/* -> cnuas_pfc */
#define CNUAS_CMD_SET_PFC		0x25	/* cnuas_pfc */
#define CNUAS_CMD_QUERY_ETS		0x26	/* -> cnuas_ets */
#define CNUAS_CMD_SET_ETS		0x27	/* cnuas_ets */
#define CNUAS_CMD_START_RDMA		0x30	/* cnuas_start_rdma -> cnuas_object: how many starts came before */
#define CNUAS_CMD_STOP_RDMA		0x31
#define CNUAS_CMD_SET_GID		0x32	/* cnuas_set_gid */
#define CNUAS_CMD_CLEAR_GID		0x33	/* cnuas_object */
#define CNUAS_CMD_ATTACH_MULTICAST	0x34	/* cnuas_multicast */
#define CNUAS_CMD_DETACH_MULTICAST	0x35	/* cnuas_multicast */
#define CNUAS_CMD_PROCESS_MAD		0x36	/* cnuas_local_mad -> cnuas_mad_answer */
#define CNUAS_CMD_MODIFY_PORT		0x37	/* cnuas_modify_port */
#define CNUAS_CMD_SET_DESCRIPTION	0x38	/* cnuas_description */
#define CNUAS_CMD_OPEN_CONTEXT		0x39	/* cnuas_open_context */
#define CNUAS_CMD_CLOSE_CONTEXT		0x3a	/* cnuas_close_context */
#define CNUAS_CMD_CREATE_MR		0x40	/* cnuas_create_mr */
#define CNUAS_CMD_DESTROY_MR		0x41	/* cnuas_object: a key of any kind, with any tag */
#define CNUAS_CMD_MODIFY_MR		0x42	/* cnuas_modify_mr */
#define CNUAS_CMD_CREATE_KEY		0x43	/* cnuas_create_key */
#define CNUAS_CMD_REVOKE_MR		0x44	/* as DESTROY_MR, but unbinds the region's windows */
#define CNUAS_CMD_TAKE_PAGE_FAULT	0x45	/* -> cnuas_page_fault; NO_OBJECT if there is none */
#define CNUAS_CMD_CREATE_CQ		0x50	/* cnuas_create_cq */
#define CNUAS_CMD_DESTROY_CQ		0x51	/* cnuas_object */
#define CNUAS_CMD_RESIZE_CQ		0x52	/* cnuas_resize_cq */
#define CNUAS_CMD_CREATE_QP		0x60	/* cnuas_create_qp */
#define CNUAS_CMD_DESTROY_QP		0x61	/* cnuas_object */
#define CNUAS_CMD_MODIFY_QP		0x62	/* cnuas_modify_qp */
#define CNUAS_CMD_QUERY_QP		0x63	/* cnuas_object -> cnuas_qp_attributes */
#define CNUAS_CMD_CREATE_SRQ		0x70	/* cnuas_create_srq */
#define CNUAS_CMD_DESTROY_SRQ		0x71	/* cnuas_object */
#define CNUAS_CMD_MODIFY_SRQ		0x72	/* cnuas_srq_limit */
#define CNUAS_CMD_QUERY_SRQ		0x73	/* cnuas_object -> cnuas_srq_limit */
#define CNUAS_CMD_RESIZE_SRQ		0x74	/* cnuas_resize_srq */
#define CNUAS_CMD_CREATE_DM		0x80	/* cnuas_dm_range: offset is zero */
#define CNUAS_CMD_DESTROY_DM		0x81	/* cnuas_object */
#define CNUAS_CMD_WRITE_DM		0x82	/* cnuas_write_dm */
#define CNUAS_CMD_READ_DM		0x83	/* cnuas_dm_range -> cnuas_dm_data */
#define CNUAS_CMD_CREATE_FLOW		0x90	/* cnuas_create_flow */
#define CNUAS_CMD_DESTROY_FLOW		0x91	/* cnuas_object */
#define CNUAS_CMD_SET_RSS		0x92	/* cnuas_set_rss */

struct cnuas_object {
	__u32 number;
	__u32 reserved;
};

#define CNUAS_PROFILE_STANDARD		0
#define CNUAS_PROFILE_CONNECTX		1	/* named mlx5_N, with RoCEv1 beside RoCEv2 */

/* A limit on objects is the size of their table: with max_qp 100, numbers run from 0 to 99. */
struct cnuas_device_info {
	__aligned_u64 capabilities;	/* CNUAS_CAP_* */
	__aligned_u64 max_pages;	/* in all page lists together */
	__u16 firmware_version[3];	/* major, minor, patch */
	__u8 mac[6];			/* the permanent one */
	__u32 max_frame;		/* from the Ethernet header on, without an FCS */
	__u32 max_contexts;
	__u32 max_eq;
	__u32 max_pd;
	__u32 max_mr;
	__u32 max_cq;
	__u32 max_qp;
	__u32 max_ah;
	__u32 max_gid;
	__u32 max_wr;			/* entries of a work queue or an Ethernet queue */
	__u32 max_cqe;			/* entries of a completion or event queue */
	__u32 max_sge;
	__u32 max_inline;
	__u32 max_rd_atomic;
	__u32 max_message;
	__u32 max_srq;
	__u32 max_xrcd;
	__u32 max_multicast_groups;
	__u32 max_multicast_qps;	/* in each group */
	__u32 max_fast_reg_pages;
	__u32 max_dm;			/* blocks of device memory */
	__u32 max_dm_bytes;		/* in all of them together */
	__u32 max_flows;
	__u32 max_rss;			/* queue pairs with an indirection table */
	__u32 max_rss_entries;		/* in each such table */
	__u32 profile;			/* CNUAS_PROFILE_* */
	__u32 reserved;
};

#define CNUAS_PORT_ETHERNET		0
#define CNUAS_PORT_INFINIBAND		1

#define CNUAS_PORT_DOWN			1
#define CNUAS_PORT_INIT			2
#define CNUAS_PORT_ARMED		3
#define CNUAS_PORT_ACTIVE		4

#define CNUAS_PKEYS			32

struct cnuas_port_info {
	__u32 mode;			/* CNUAS_PORT_* */
	__u32 link_up;
	__u32 speed;			/* in Mbit/s: the shaped rate, or else a nominal one */
	__u32 link_losses;		/* changes whenever the link has gone down; wraps */
	__aligned_u64 bad_pkeys;	/* packets dropped for their P_Key */
	__aligned_u64 bad_qkeys;	/* packets dropped for their Q_Key */
	__u32 mode_changes;		/* changes with each change of mode; wraps */
	__u32 reserved_common;
	/* The rest is zero on Ethernet. Values are coded as in the PortInfo attribute. */
	__aligned_u64 subnet_prefix;
	__aligned_u64 guid;		/* of the port, the node and the system image */
	__u32 capability_mask;
	__u32 reregistrations;		/* counts requests to re-register; wraps */
	__u16 lid;
	__u16 sm_lid;
	__u8 state;			/* CNUAS_PORT_DOWN and so on */
	__u8 physical_state;
	__u8 lmc;
	__u8 sm_sl;
	__u8 subnet_timeout;
	__u8 active_mtu;		/* 1 for 256 bytes to 5 for 4,096 */
	__u8 vl_capability;
	__u8 active_width;
	__u8 active_speed;		/* as the verbs code it: 32 is EDR */
	__u8 reserved[3];
	__u16 pkeys[CNUAS_PKEYS];
};

/* Page lists */

#define CNUAS_MAX_LOAD_PAGES		1918	/* what fits in a request */

/*
 * Appends to a page list, or starts one if list is zero, and replies with its
 * number. It is followed by count page addresses of 64 bits. If it fails, the
 * list is dropped.
 *
 * Any other command that names a list consumes it, whether or not it succeeds.
 * If it succeeds, the new object takes the pages over.
 */
struct cnuas_load_pages {
	__u32 list;
	__u32 page_shift;		/* 12 to 30, the same for the whole list */
	__u32 count;
	__u32 reserved;
};

/* A ring that starts at the first byte of a page list. The driver has zeroed its memory. */
struct cnuas_ring {
	__u32 list;
	__u32 entries;			/* a power of two */
	__u32 entry_size;		/* a multiple of CNUAS_ENTRY_ALIGN */
	__u32 reserved;
};

/* Events */

/* Every event but CNUAS_EVENT_COMPLETION goes to this queue. */
#define CNUAS_EQ_ASYNC			0

struct cnuas_create_eq {
	__u32 eqn;
	__u32 vector;
	struct cnuas_ring ring;
};

#define CNUAS_EVENT_PORT_CHANGE		0x01	/* ask CNUAS_CMD_QUERY_PORT what changed */
#define CNUAS_EVENT_PAGE_FAULT		0x02	/* run CNUAS_CMD_TAKE_PAGE_FAULT until none is left */
#define CNUAS_EVENT_COMPLETION		0x10	/* object: a CQ that was armed */
#define CNUAS_EVENT_CQ_ERROR		0x11	/* object: a CQ that overran */
#define CNUAS_EVENT_QP_FATAL		0x20	/* object: a queue pair, here and below */
#define CNUAS_EVENT_QP_REQUEST_ERROR	0x21
#define CNUAS_EVENT_QP_ACCESS_ERROR	0x22
#define CNUAS_EVENT_COMM_ESTABLISHED	0x23
#define CNUAS_EVENT_SQ_DRAINED		0x24
#define CNUAS_EVENT_LAST_WQE_REACHED	0x25
#define CNUAS_EVENT_SRQ_ERROR		0x30	/* object: a shared receive queue, here and below */
#define CNUAS_EVENT_SRQ_LIMIT		0x31

struct cnuas_eqe {
	__u32 event;			/* CNUAS_EVENT_* */
	__u32 object;
	__aligned_u64 cookie;		/* given at creation; tells apart users of one number */
};

/* Ethernet */

/* The address and the MTU apply to RoCE too. */
struct cnuas_eth_port {
	__u8 mac[6];
	__u16 mtu;			/* of the payload, as the netdev's */
};

#define CNUAS_FILTER_PROMISCUOUS	(1 << 0)
#define CNUAS_FILTER_ALL_MULTICAST	(1 << 1)
#define CNUAS_MAX_MULTICAST		128

/* What the receive queue takes besides broadcasts and frames for the port's address. */
struct cnuas_eth_filter {
	__u32 flags;			/* CNUAS_FILTER_* */
	__u32 count;
	__u8 multicast[CNUAS_MAX_MULTICAST][6];
};

struct cnuas_start_eth {
	struct cnuas_ring transmit;	/* of struct cnuas_eth_send */
	struct cnuas_ring receive;	/* of struct cnuas_eth_buffer */
	struct cnuas_ring completions;	/* of struct cnuas_eth_cqe; as long as both together */
	__u32 vector;			/* raised when the armed completion ring gets an entry */
	__u32 reserved;
};

/* A piece of a frame to send, or a buffer for a frame to be received. */
struct cnuas_eth_buffer {
	__aligned_u64 address;
	__u32 length;
	__u32 reserved;
};

#define CNUAS_ETH_MAX_BUFFERS		48
#define CNUAS_ETH_MAX_SEND		(1 << 17)	/* most bytes in an entry that is cut into segments */

#define CNUAS_ETH_SEND_CHECKSUM		(1 << 0)	/* the field starts as the pseudo-header's sum */
#define CNUAS_ETH_SEND_SEGMENTS		(1 << 1)	/* cut into TCP segments; needs the flag above */

/* A frame to send. Its buffers follow in the same entry, and positions count from its first byte. */
struct cnuas_eth_send {
	__u16 flags;			/* CNUAS_ETH_SEND_* */
	__u16 num_buffers;
	__u16 transport_start;		/* CHECKSUM: the sum covers all bytes from here on */
	__u16 checksum_offset;		/* CHECKSUM: where to store it, from transport_start */
	__u16 network_start;		/* SEGMENTS: the IPv4 or IPv6 header */
	__u16 payload_start;		/* SEGMENTS: each one repeats the bytes before this */
	__u16 segment_size;		/* SEGMENTS: the payload of each but the last */
	__u16 reserved;
};

#define CNUAS_ETH_CQE_RECEIVE		(1 << 0)	/* or else transmit */
#define CNUAS_ETH_CQE_ERROR		(1 << 1)	/* the entry was bad, or the frame too long */

/* Completes the oldest entry of the transmit or the receive ring. */
struct cnuas_eth_cqe {
	__u32 flags;			/* CNUAS_ETH_CQE_* */
	__u32 length;			/* of the frame */
	__u8 sum[2];			/* received: ones' complement sum from byte 14 on */
	__u8 reserved[6];
};

struct cnuas_eth_counters {
	__aligned_u64 port_rx_packets;	/* all that crossed the link, RDMA included */
	__aligned_u64 port_rx_bytes;
	__aligned_u64 port_tx_packets;
	__aligned_u64 port_tx_bytes;
	__aligned_u64 rx_filtered;	/* for somebody else, or the queues were stopped */
	__aligned_u64 rx_no_buffer;
	__aligned_u64 rx_bad_length;	/* shorter than a header, or longer than MTU or buffer */
	__aligned_u64 tx_link_down;
	__aligned_u64 bad_descriptors;
};

/* Data centre bridging, for Ethernet frames and RoCE alike. A reset restores the defaults. */

#define CNUAS_PRIORITIES		8	/* and as many traffic classes */

/* The adapter takes every frame at once, so it never asks for a pause itself. */
struct cnuas_pfc {
	__u8 enabled;			/* bit n: pauses of priority n are obeyed; all by default */
	__u8 reserved[7];
	__aligned_u64 indications[CNUAS_PRIORITIES];	/* pauses received; only in replies */
};

#define CNUAS_ETS_STRICT		0	/* goes before shared classes; higher classes first */
#define CNUAS_ETS_SHARED		2

/* By default each priority has its own class, and all share alike. */
struct cnuas_ets {
	__u8 priority_class[CNUAS_PRIORITIES];
	__u8 algorithm[CNUAS_PRIORITIES];	/* by class: CNUAS_ETS_* */
	__u8 bandwidth[CNUAS_PRIORITIES];	/* by class: percent; sums to 100, or 0 if all are strict */
};

/* InfiniBand management. These commands need no CNUAS_CMD_START_RDMA. */

#define CNUAS_MAD_SIZE			256
#define CNUAS_MAD_IGNORE_MKEY		(1 << 0)

/* A request for the adapter's own agents. It is not routed, and neither is its answer. */
struct cnuas_local_mad {
	__u32 flags;			/* CNUAS_MAD_IGNORE_MKEY */
	__u32 reserved;
	__u8 mad[CNUAS_MAD_SIZE];
};

#define CNUAS_MAD_UNHANDLED		0	/* it is for software: SMInfo, a response, another class */
#define CNUAS_MAD_ANSWERED		1	/* mad is the response */
#define CNUAS_MAD_CONSUMED		2	/* it needs no response, or has been dropped */

struct cnuas_mad_answer {
	__u32 outcome;			/* CNUAS_MAD_UNHANDLED and so on */
	__u32 reserved;
	__u8 mad[CNUAS_MAD_SIZE];
};

#define CNUAS_PORT_RESET_BAD_QKEYS	(1 << 0)

/* Changes the bits of PortInfo's capability mask that software owns. Other bits are ignored. */
struct cnuas_modify_port {
	__u32 set_capabilities;
	__u32 clear_capabilities;
	__u32 flags;			/* CNUAS_PORT_RESET_BAD_QKEYS */
	__u32 reserved;
};

/* The NodeDescription attribute. */
struct cnuas_description {
	__u8 text[64];
};

/* RDMA */

#define CNUAS_VECTOR_GRH		(1 << 0)	/* InfiniBand: packets have a GRH */
#define CNUAS_VECTOR_WITHOUT_ECN	(1 << 1)	/* RoCE: a connection is not ECN-capable */

/*
 * Where packets go. On RoCE their source addresses are those of the GID table's
 * entry. On InfiniBand they are the port's, and dmac and the UDP port are ignored.
 */
struct cnuas_address_vector {
	__u8 dgid[16];
	__u8 dmac[6];
	__u16 udp_source_port;		/* zero lets the device choose */
	__u32 flow_label;
	__u16 sgid_index;
	__u8 hop_limit;
	__u8 traffic_class;
	__u8 sl;
	__u8 flags;			/* CNUAS_VECTOR_GRH and so on */
	__u16 dlid;			/* InfiniBand */
	__u8 path_bits;			/* InfiniBand: the low LMC bits of the source LID */
	__u8 static_rate;		/* kept for queries; it limits nothing */
	__u8 reserved[2];
};

/* An entry of the address handle table. The driver sets valid last and clears it first. */
struct cnuas_ah {
	__u32 valid;
	__u32 pd;
	struct cnuas_address_vector vector;
};

struct cnuas_start_rdma {
	__u32 ah_list;			/* the page list of an array of struct cnuas_ah */
	__u32 ah_entries;
	__u32 mode;			/* CNUAS_PORT_*; refused as invalid unless it is the port's */
	__u32 status_list;		/* the page list of a struct cnuas_status_page, or zero */
};

/* Names the process that has opened a context, for the debugger. A context works without this. */
struct cnuas_open_context {
	__u32 context;
	__u32 pid;
	__u32 uid;
	__u8 name[16];			/* padded with zeroes */
	__u32 reserved;
};

#define CNUAS_CONTEXT_ORDERLY		(1 << 0)	/* its process lives, or has exited with status 0 */

/* The context's objects have been destroyed. */
struct cnuas_close_context {
	__u32 context;
	__u32 flags;			/* CNUAS_CONTEXT_ORDERLY */
};

#define CNUAS_NO_VLAN			0xffff

/* A RoCEv2 GID: an IPv6 address, or an IPv4 address mapped into one. */
#define CNUAS_GID_ROCE_V1		(1 << 0)	/* in place of RoCEv2 */

struct cnuas_set_gid {
	__u32 index;
	__u8 gid[16];
	__u8 mac[6];
	__u16 vlan_id;			/* or CNUAS_NO_VLAN */
	__u32 flags;			/* CNUAS_GID_ROCE_V1 */
};

/* A group is a multicast GID, or an IPv4 multicast address mapped into a GID. */
struct cnuas_multicast {
	__u32 qpn;
	__u16 lid;			/* InfiniBand: the group's MLID. RoCE ignores it. */
	__u16 reserved;
	__u8 gid[16];
};

/* Since CNUAS_CMD_START_RDMA. Bytes are those of whole frames; loopback counts. */
struct cnuas_rdma_counters {
	__aligned_u64 sent_packets;
	__aligned_u64 sent_bytes;
	__aligned_u64 received_packets;
	__aligned_u64 received_bytes;
	__aligned_u64 retransmissions;
	__aligned_u64 timeouts;
	__aligned_u64 rnr_naks_sent;
	__aligned_u64 rnr_naks_received;
	__aligned_u64 sequence_naks_sent;
	__aligned_u64 sequence_naks_received;
	__aligned_u64 implied_naks;
	__aligned_u64 duplicates;
	__aligned_u64 icrc_errors;
	__aligned_u64 drop_malformed;
	__aligned_u64 drop_unknown_qp;
	__aligned_u64 drop_wrong_service;
	__aligned_u64 drop_wrong_state;
	__aligned_u64 drop_wrong_address;
	__aligned_u64 drop_wrong_pkey;
	__aligned_u64 drop_wrong_qkey;
	__aligned_u64 drop_out_of_sequence;
	__aligned_u64 drop_stale_response;
	__aligned_u64 drop_no_receive;
	__aligned_u64 drop_too_long;
	__aligned_u64 drop_no_route;
	__aligned_u64 drop_refused;		/* UC: a request that RC would answer with a fatal NAK */
	__aligned_u64 marks_received;		/* RoCE packets that a switch had marked by ECN */
	__aligned_u64 cnps_sent;
	__aligned_u64 cnps_received;
	__aligned_u64 page_faults;		/* that the driver has ended */
	__aligned_u64 page_faults_denied;	/* of those, the ones that it could not resolve */
	__aligned_u64 drop_not_present;		/* unreliable packets that could not wait for a page */
	__aligned_u64 raw_frames_sent;		/* by raw packet queue pairs; not part of the above */
	__aligned_u64 raw_frames_received;
};

/* A key is (index << CNUAS_KEY_TAG_BITS) | tag. No region has index zero. */
#define CNUAS_KEY_TAG_BITS		8
/* On a privileged queue pair, this lkey says that the address is a bus address. */
#define CNUAS_DMA_KEY			0x000000ff

#define CNUAS_MR_PINNED			0	/* list has the region's pages */
#define CNUAS_MR_ON_DEMAND		1	/* list has one page: the root of a page table */
#define CNUAS_MR_DEVICE_MEMORY		2	/* list is zero, and offset is in the block dm */

struct cnuas_create_mr {
	__u32 key;
	__u32 pd;
	__u32 access;			/* CNUAS_ACCESS_* */
	__u32 list;			/* zero for a region of no bytes */
	__aligned_u64 offset;		/* of the first byte, in the first page */
	__aligned_u64 iova;		/* of the first byte, in requests */
	__aligned_u64 length;
	__u32 kind;			/* CNUAS_MR_PINNED and so on */
	__u32 dm;
};

#define CNUAS_MR_TRANSLATION		(1 << 0)	/* also change the fields from list on */

/* Changes the PD and the rights of the region region.key. No window may be bound to it. */
struct cnuas_modify_mr {
	__u32 flags;			/* CNUAS_MR_TRANSLATION */
	__u32 reserved;
	struct cnuas_create_mr region;
};

#define CNUAS_KEY_FAST_REGION		0
#define CNUAS_KEY_WINDOW_1		1
#define CNUAS_KEY_WINDOW_2		2		/* type 2B */

/* A key that allows nothing until a work request registers or binds it. */
struct cnuas_create_key {
	__u32 key;
	__u32 pd;
	__u32 kind;			/* CNUAS_KEY_FAST_REGION and so on */
	__u32 reserved;
};

/* Registers a fast region. The request's rkey is its new key, and remote_address its iova. */
#define CNUAS_WR_FAST_REG		0x80
#define CNUAS_WC_FAST_REG		0x40

/* Follows CNUAS_WR_FAST_REG. The device copies the page addresses before the request completes. */
struct cnuas_fast_reg_segment {
	__aligned_u64 pages;		/* the address of count page addresses of 64 bits */
	__aligned_u64 length;
	__u32 offset;			/* of the first byte, in the first page */
	__u32 count;
	__u32 page_shift;
	__u32 access;			/* CNUAS_ACCESS_* */
};

/*
 * On-demand paging. A page table is a tree of 4 KiB tables, with as few levels
 * as hold an entry for each 4 KiB page of the region. An entry has 64 bits: the
 * address of a page or of a lower table, and the flags below. The driver writes
 * the upper half of an entry first, and clears only the lower half.
 */
#define CNUAS_PTE_PRESENT		(1 << 0)
#define CNUAS_PTE_WRITABLE		(1 << 1)	/* only of a page */
#define CNUAS_PAGE_TABLE_BITS		9		/* of a page's number, for each level */
#define CNUAS_PAGE_TABLE_LEVELS		5		/* at most */

#define CNUAS_FAULT_WRITE		(1 << 0)
#define CNUAS_FAULT_MORE		(1 << 1)	/* more faults wait to be taken */

struct cnuas_page_fault {
	__u32 id;
	__u32 key;			/* of the region, even if a request has named a window */
	__aligned_u64 page;		/* the first, counted from the start of the page table */
	__u32 needed;			/* pages for the packet that waits */
	__u32 wanted;			/* pages for the rest of its range, those included */
	__u32 flags;			/* CNUAS_FAULT_* */
	__u32 reserved;
};

/* Offsets in the kernel's doorbell page. To end a fault, write its id to one of them. */
#define CNUAS_DOORBELL_FAULT_RESOLVED	0x880	/* the queue pair tries again */
#define CNUAS_DOORBELL_FAULT_DENIED	0x888	/* its request fails */

/* Device memory. A new block is all zeroes. */

#define CNUAS_DM_UNIT			64	/* a block takes a multiple of this from max_dm_bytes */
#define CNUAS_DM_PIECE			768	/* the most bytes that one command copies */

struct cnuas_dm_range {
	__u32 dm;
	__u32 offset;
	__u32 length;
	__u32 reserved;
};

struct cnuas_dm_data {
	__u8 bytes[CNUAS_DM_PIECE];
};

struct cnuas_write_dm {
	struct cnuas_dm_range range;
	struct cnuas_dm_data data;
};

struct cnuas_create_cq {
	__u32 cqn;
	__u32 eqn;			/* for CNUAS_EVENT_COMPLETION */
	__aligned_u64 cookie;
	struct cnuas_ring ring;
	__u32 context;			/* only this context can report on it */
	__u32 reserved;
};

/*
 * The device moves the entries that wait to the start of the new ring, or
 * refuses if they do not fit. An armed CQ stays armed. The driver leaves both
 * rings alone meanwhile.
 */
struct cnuas_resize_cq {
	__u32 cqn;
	__u32 reserved;
	struct cnuas_ring ring;
};

#define CNUAS_SRQ_XRC			(1 << 0)	/* xrcd and cqn are used */

struct cnuas_create_srq {
	__u32 srqn;
	__u32 flags;			/* CNUAS_SRQ_* */
	__u32 pd;
	__u32 xrcd;
	__u32 cqn;
	__u32 context;			/* only this context can report on it */
	__aligned_u64 cookie;
	struct cnuas_ring ring;
};

/* Once fewer than limit receives are left, the device raises one event and sets limit to 0. */
struct cnuas_srq_limit {
	__u32 srqn;
	__u32 limit;
};

/*
 * The driver has copied the outstanding entries, to the same indexes. The
 * device copies again those that it has written back since it took them.
 */
struct cnuas_resize_srq {
	__u32 srqn;
	__u32 reserved;
	struct cnuas_ring ring;		/* with the old ring's entry size */
};

#define CNUAS_QP_SMI			0	/* its number is 0 too; only on InfiniBand */
#define CNUAS_QP_GSI			1	/* its number is 1 too; the others' start at 2 */
#define CNUAS_QP_RC			2
#define CNUAS_QP_UC			3
#define CNUAS_QP_UD			4
#define CNUAS_QP_RAW_PACKET		8	/* this and the last two: only on Ethernet */
#define CNUAS_QP_XRC_INITIATOR		9	/* has only a send queue */
#define CNUAS_QP_XRC_TARGET		10	/* has no queue and no PD; xrcd is used */
#define CNUAS_QP_WORK_QUEUE		0x40	/* a raw packet queue pair with only a receive queue */
#define CNUAS_QP_RSS			0x41	/* has no queue; hands frames on to work queues */

#define CNUAS_QP_PRIVILEGED		(1 << 0)
#define CNUAS_QP_SIGNAL_ALL		(1 << 1)
#define CNUAS_QP_SRQ			(1 << 2)	/* receives come from srqn, not from a ring */

/* Fields that do not apply to the service are ignored. A ring that it lacks is all zeroes. */
struct cnuas_create_qp {
	__u32 qpn;
	__u32 service;			/* CNUAS_QP_RC and so on */
	__u32 flags;			/* CNUAS_QP_PRIVILEGED and so on */
	__u32 pd;
	__u32 context;			/* only this context's doorbell page can ring for it */
	__u32 send_cqn;
	__u32 receive_cqn;
	__u32 reserved;
	__aligned_u64 cookie;
	struct cnuas_ring send;
	struct cnuas_ring receive;
	__u32 srqn;
	__u32 xrcd;
};

#define CNUAS_QPS_RESET			0
#define CNUAS_QPS_INIT			1
#define CNUAS_QPS_RTR			2
#define CNUAS_QPS_RTS			3
#define CNUAS_QPS_SQD			4
#define CNUAS_QPS_SQE			5
#define CNUAS_QPS_ERROR			6

#define CNUAS_ATTR_STATE		(1 << 0)
#define CNUAS_ATTR_CURRENT_STATE	(1 << 1)
#define CNUAS_ATTR_SQD_NOTIFY		(1 << 2)
#define CNUAS_ATTR_ACCESS		(1 << 3)
#define CNUAS_ATTR_PKEY_INDEX		(1 << 4)
#define CNUAS_ATTR_PORT			(1 << 5)
#define CNUAS_ATTR_QKEY			(1 << 6)
#define CNUAS_ATTR_VECTOR		(1 << 7)
#define CNUAS_ATTR_PATH_MTU		(1 << 8)
#define CNUAS_ATTR_TIMEOUT		(1 << 9)
#define CNUAS_ATTR_RETRY_COUNT		(1 << 10)
#define CNUAS_ATTR_RNR_RETRY		(1 << 11)
#define CNUAS_ATTR_RQ_PSN		(1 << 12)
#define CNUAS_ATTR_MAX_RD_ATOMIC	(1 << 13)
#define CNUAS_ATTR_MIN_RNR_TIMER	(1 << 15)
#define CNUAS_ATTR_SQ_PSN		(1 << 16)
#define CNUAS_ATTR_MAX_DEST_RD_ATOMIC	(1 << 17)
#define CNUAS_ATTR_DEST_QPN		(1 << 20)

struct cnuas_qp_attributes {
	__u32 state;			/* CNUAS_QPS_* */
	__u32 current_state;
	__u32 access;			/* CNUAS_ACCESS_* */
	__u32 qkey;
	__u32 path_mtu;			/* in bytes */
	__u32 dest_qpn;			/* only the low 24 bits are used, as of the PSNs */
	__u32 rq_psn;
	__u32 sq_psn;
	__u16 pkey_index;
	__u8 port;
	__u8 timeout;
	__u8 retry_count;
	__u8 rnr_retry;
	__u8 min_rnr_timer;
	__u8 max_rd_atomic;
	__u8 max_dest_rd_atomic;
	__u8 sqd_notify;		/* asks for CNUAS_EVENT_SQ_DRAINED */
	__u8 sq_draining;		/* only in replies */
	__u8 reserved[5];
	struct cnuas_address_vector vector;
};

struct cnuas_modify_qp {
	__u32 qpn;
	__u32 mask;			/* CNUAS_ATTR_*: which attributes to change */
	struct cnuas_qp_attributes attributes;
};

/* Flow steering */

#define CNUAS_HEADER_VLAN		(1 << 0)
#define CNUAS_HEADER_IPV4		(1 << 1)
#define CNUAS_HEADER_IPV6		(1 << 2)
#define CNUAS_HEADER_TCP		(1 << 3)	/* this and UDP: not in a fragment */
#define CNUAS_HEADER_UDP		(1 << 4)

/* The header fields of a frame, in the wire's byte order. Those that it lacks are zero. */
struct cnuas_flow_fields {
	__u8 destination_mac[6];
	__u8 source_mac[6];
	__u8 ether_type[2];		/* after the VLAN tag */
	__u8 vlan_tag[2];
	__u8 source_ip[16];		/* IPv4 uses the first 4 bytes */
	__u8 destination_ip[16];
	__u8 flow_label[4];
	__u8 source_port[2];
	__u8 destination_port[2];
	__u8 headers;			/* CNUAS_HEADER_* */
	__u8 protocol;
	__u8 traffic_class;
	__u8 hop_limit;
	__u8 reserved[4];
};

#define CNUAS_FLOW_NORMAL		0	/* goes before the netdev; lower priorities first */
#define CNUAS_FLOW_ALL_DEFAULT		1	/* takes what nobody else has */
#define CNUAS_FLOW_MULTICAST_DEFAULT	2	/* the same for multicast, and goes first */
#define CNUAS_FLOW_SNIFFER		3	/* gets a copy of each frame, sent or received */

#define CNUAS_FLOW_DONT_TRAP		(1 << 1)	/* later rules see the frame too */

/* A rule matches a frame whose fields equal value in each bit of mask. */
struct cnuas_create_flow {
	__u32 number;
	__u32 qpn;			/* CNUAS_QP_RAW_PACKET, or CNUAS_QP_RSS with its table */
	__u32 kind;			/* CNUAS_FLOW_NORMAL and so on */
	__u16 priority;
	__u16 flags;			/* CNUAS_FLOW_DONT_TRAP */
	struct cnuas_flow_fields value;
	struct cnuas_flow_fields mask;
};

/* Gives a CNUAS_QP_RSS its table, once. The 32-bit numbers of that many work queues follow. */
struct cnuas_set_rss {
	__u32 qpn;
	__u32 entries;			/* a power of two */
	struct cnuas_toeplitz_hash hash;
};

#endif /* CNUAS_HW_H */
