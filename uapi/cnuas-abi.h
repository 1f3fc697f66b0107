/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * CnuasNIC ABI 1: all that user space shares with the kernel and the device.
 * docs/hardware.md gives the protocols that use these layouts.
 *
 * Integers are little-endian unless they say otherwise. Reserved fields must
 * be zero. Where <infiniband/verbs.h> has a constant of the same meaning, the
 * one here has the same value. A feature that is marked with a CNUAS_CAP_* name
 * exists only if the context reports that bit.
 */
#ifndef CNUAS_ABI_H
#define CNUAS_ABI_H

#include <linux/types.h>

#define CNUAS_ABI_VERSION		1
#define CNUAS_DRIVER_ID			0x434e5541
#define CNUAS_PCI_VENDOR		0x1af4
#define CNUAS_PCI_DEVICE		0x10f8

/* Capabilities. UD needs none, and neither do sends, writes and reads on RC. */
#define CNUAS_CAP_SRQ			(1 << 0)
#define CNUAS_CAP_ATOMIC		(1 << 1)
#define CNUAS_CAP_UC			(1 << 2)
#define CNUAS_CAP_XRC			(1 << 3)
#define CNUAS_CAP_MEMORY_WINDOW		(1 << 4)
#define CNUAS_CAP_INVALIDATE		(1 << 5)
#define CNUAS_CAP_TIMESTAMP		(1 << 6)
#define CNUAS_CAP_RESIZE_CQ		(1 << 7)
#define CNUAS_CAP_MULTICAST		(1 << 8)
#define CNUAS_CAP_FLUSH			(1 << 9)
#define CNUAS_CAP_ATOMIC_WRITE		(1 << 10)
#define CNUAS_CAP_DEBUGGER		(1 << 11)
#define CNUAS_CAP_ON_DEMAND		(1 << 12)
#define CNUAS_CAP_DEVICE_MEMORY		(1 << 13)
#define CNUAS_CAP_RAW_PACKET		(1 << 14)	/* only in Ethernet mode */
#define CNUAS_CAP_RESIZE_SRQ		(1 << 15)
#define CNUAS_CAP_ECE			(1 << 16)

/* Rings */

/*
 * The start of every ring's memory; the entries follow it. The driver writes
 * only the first half and the device only the second. Indexes count entries,
 * run freely and wrap at 2^32.
 */
struct cnuas_ring_control {
	__u32 driver_index;	/* entries that the driver has produced or consumed */
	__u32 arm_next;		/* CQ: the driver changes it to arm for any completion */
	__u32 arm_solicited;	/* CQ: the same, for a solicited completion */
	__u32 driver_reserved[13];
	__u32 device_index;	/* entries that the device has produced */
	__u32 ring_me;		/* the device changes it to ask for one doorbell */
	__u32 device_reserved[14];
};

/* A ring in user memory. */
struct cnuas_user_ring {
	__aligned_u64 address;	/* of its control words; page-aligned */
	__u32 entries;		/* a power of two */
	__u32 entry_size;	/* a multiple of CNUAS_ENTRY_ALIGN */
};

#define CNUAS_ENTRY_ALIGN		16
#define CNUAS_MAX_ENTRY_SIZE		1024

/* The pages that a context maps */

#define CNUAS_PAGE_SIZE			4096

/* Offsets in the doorbell page. To ring, write the queue pair's number as 32 bits. */
#define CNUAS_DOORBELL_SEND		0x800
#define CNUAS_DOORBELL_RECEIVE		0x808
/* CNUAS_CAP_TIMESTAMP: a 64-bit read of the doorbell page here gives the device's clock. */
#define CNUAS_DOORBELL_CLOCK		0x840

/* The start of the read-only status page. */
struct cnuas_status_page {
	__u32 alive;		/* zero once the device is dead or removed */
	__u32 hooks;		/* CNUAS_CAP_DEBUGGER: CNUAS_HOOK_*; the device writes it */
	__u32 reserved[14];
};

/* Work requests */

#define CNUAS_WR_RDMA_WRITE		0
#define CNUAS_WR_RDMA_WRITE_WITH_IMM	1
#define CNUAS_WR_SEND			2
#define CNUAS_WR_SEND_WITH_IMM		3
#define CNUAS_WR_RDMA_READ		4
#define CNUAS_WR_COMPARE_SWAP		5	/* CNUAS_CAP_ATOMIC */
#define CNUAS_WR_FETCH_ADD		6	/* CNUAS_CAP_ATOMIC */
#define CNUAS_WR_LOCAL_INV		7	/* CNUAS_CAP_INVALIDATE */
#define CNUAS_WR_BIND_MW		8	/* CNUAS_CAP_MEMORY_WINDOW */
#define CNUAS_WR_SEND_WITH_INV		9	/* CNUAS_CAP_INVALIDATE */
#define CNUAS_WR_FLUSH			14	/* CNUAS_CAP_FLUSH */
#define CNUAS_WR_ATOMIC_WRITE		15	/* CNUAS_CAP_ATOMIC_WRITE: stores swap_add */
/* Only privileged queue pairs take opcodes from here up. cnuas-hw.h defines them. */
#define CNUAS_WR_PRIVILEGED		0x80

#define CNUAS_SEND_FENCE		(1 << 0)
#define CNUAS_SEND_SIGNALED		(1 << 1)
#define CNUAS_SEND_SOLICITED		(1 << 2)
#define CNUAS_SEND_INLINE		(1 << 3)

#define CNUAS_ACCESS_LOCAL_WRITE	(1 << 0)
#define CNUAS_ACCESS_REMOTE_WRITE	(1 << 1)
#define CNUAS_ACCESS_REMOTE_READ	(1 << 2)
#define CNUAS_ACCESS_REMOTE_ATOMIC	(1 << 3)
#define CNUAS_ACCESS_MW_BIND		(1 << 4)
#define CNUAS_ACCESS_ZERO_BASED		(1 << 5)
#define CNUAS_ACCESS_ON_DEMAND		(1 << 6)	/* CNUAS_CAP_ON_DEMAND: only to register */
#define CNUAS_ACCESS_FLUSH_GLOBAL	(1 << 8)
#define CNUAS_ACCESS_FLUSH_PERSISTENT	(1 << 9)

struct cnuas_sge {
	__aligned_u64 address;
	__u32 length;
	__u32 lkey;
};

/*
 * An entry of a send queue. It is followed by num_sge of struct cnuas_sge, by
 * inline_length bytes with CNUAS_SEND_INLINE, or by the opcode's own segment.
 * The device ignores the fields that the opcode and the transport do not use.
 * The request's tag is its index in the ring.
 */
struct cnuas_send_wqe {
	__u32 opcode;		/* CNUAS_WR_* */
	__u32 flags;		/* CNUAS_SEND_* */
	__u16 num_sge;
	__u16 inline_length;
	__u32 immediate;	/* in the wire's byte order; or the key to invalidate */
	__aligned_u64 remote_address;
	__u32 rkey;
	__u32 ah;		/* UD: the address handle's index */
	__u32 remote_qpn;	/* UD; for XRC, the remote shared receive queue */
	__u32 remote_qkey;	/* UD */
	__aligned_u64 swap_add;
	__aligned_u64 compare;
	__u16 pkey_index;	/* GSI */
	__u16 reserved[3];
};

/* Follows CNUAS_WR_BIND_MW, for a window of either type. */
struct cnuas_bind_segment {
	__aligned_u64 address;
	__aligned_u64 length;
	__u32 window_key;	/* the window's key before this bind */
	__u32 new_key;
	__u32 region_key;
	__u32 access;		/* CNUAS_ACCESS_* */
};

/* Follows CNUAS_WR_FLUSH, for the range that starts at remote_address. */
struct cnuas_flush_segment {
	__aligned_u64 length;
	__u32 placement;	/* the verbs' ibv_placement_type bits */
	__u32 selectivity;	/* the verbs' ibv_selectivity_level */
};

/* An entry of a receive queue, shared or not, followed by num_sge of struct cnuas_sge. */
struct cnuas_receive_wqe {
	__u32 tag;		/* comes back in the completion */
	__u16 num_sge;
	__u16 reserved[5];
};

/* Completions */

#define CNUAS_WC_SEND			0
#define CNUAS_WC_RDMA_WRITE		1
#define CNUAS_WC_RDMA_READ		2
#define CNUAS_WC_COMPARE_SWAP		3
#define CNUAS_WC_FETCH_ADD		4
#define CNUAS_WC_BIND_MW		5
#define CNUAS_WC_LOCAL_INV		6
#define CNUAS_WC_FLUSH			8
#define CNUAS_WC_ATOMIC_WRITE		9
/* Every completion of a receive queue has this bit, even a failed one, and no other has. */
#define CNUAS_WC_RECV			0x80
#define CNUAS_WC_RECV_RDMA_WITH_IMM	0x81

#define CNUAS_WC_SUCCESS		0
#define CNUAS_WC_LOC_LEN_ERR		1
#define CNUAS_WC_LOC_QP_OP_ERR		2
#define CNUAS_WC_LOC_PROT_ERR		4
#define CNUAS_WC_WR_FLUSH_ERR		5
#define CNUAS_WC_MW_BIND_ERR		6
#define CNUAS_WC_BAD_RESP_ERR		7
#define CNUAS_WC_LOC_ACCESS_ERR		8
#define CNUAS_WC_REM_INV_REQ_ERR	9
#define CNUAS_WC_REM_ACCESS_ERR		10
#define CNUAS_WC_REM_OP_ERR		11
#define CNUAS_WC_RETRY_EXC_ERR		12
#define CNUAS_WC_RNR_RETRY_EXC_ERR	13
#define CNUAS_WC_FATAL_ERR		19
#define CNUAS_WC_GENERAL_ERR		21

#define CNUAS_CQE_GRH			(1 << 0)
#define CNUAS_CQE_WITH_IMM		(1 << 1)
#define CNUAS_CQE_WITH_INV		(1 << 3)
#define CNUAS_CQE_SRQ			(1 << 16)	/* the tag belongs to the shared queue srqn */
#define CNUAS_CQE_IPV4			(1 << 17)	/* UD over RoCE: the GRH holds an IPv4 header */
#define CNUAS_CQE_IPV6			(1 << 18)	/* or an IPv6 one; with either, source_mac is valid */
#define CNUAS_CQE_VLAN			(1 << 19)
#define CNUAS_CQE_ROCE_V1		(1 << 20)	/* with CNUAS_CQE_IPV6: the header is a true GRH */

struct cnuas_cqe {
	__u32 qpn;
	__u32 srqn;
	__u32 tag;		/* a send completion also retires all earlier tags */
	__u32 opcode;		/* CNUAS_WC_SEND and so on */
	__u32 status;		/* CNUAS_WC_SUCCESS and so on */
	__u32 flags;		/* CNUAS_CQE_* */
	__u32 byte_length;
	__u32 immediate;	/* in the wire's byte order; or the key invalidated */
	__aligned_u64 timestamp; /* CNUAS_CAP_TIMESTAMP: the device's clock, in nanoseconds */
	__u32 source_qpn;
	__u16 pkey_index;
	__u16 slid;		/* InfiniBand */
	__u16 vlan_id;
	__u8 source_mac[6];
	__u8 sl;
	__u8 dlid_path_bits;	/* InfiniBand */
	__u16 vendor_error;
	__u32 reserved;
};

/*
 * The driver's part of uverbs commands. These structures grow only at the end.
 * If a structure is shorter than expected, the missing bytes count as zero. If
 * a request is longer, it is refused unless the extra bytes are zero.
 */

/* A query of the device returns this too, since importing a context carries no driver data. */
struct cnuas_alloc_context_response {
	__aligned_u64 capabilities;	/* CNUAS_CAP_* */
	__aligned_u64 doorbell_offset;	/* for mmap of one page */
	__aligned_u64 status_offset;	/* for mmap of one page, read-only */
	__u32 max_wr;
	__u32 max_cqe;
	__u32 max_sge;
	__u32 max_inline;
	__aligned_u64 reserved[3];
};

/* Resizing uses this too. The CQ holds as many completions as the ring has entries. */
struct cnuas_create_cq_request {
	struct cnuas_user_ring ring;
	__aligned_u64 reserved[2];
};

struct cnuas_create_cq_response {
	__u32 cqn;
	__u32 reserved;
};

/* If the queue pair lacks one of the queues, that ring is all zeroes. */
struct cnuas_create_qp_request {
	struct cnuas_user_ring send;
	struct cnuas_user_ring receive;
	__aligned_u64 reserved[2];
};

/* CNUAS_CAP_ECE: the options on which both ends of a connection can agree. */
#define CNUAS_ECE_WITHOUT_ECN		(1 << 0)	/* packets are not ECN-capable, and never slowed */

/* The options take effect with the next address that the queue pair is given. */
struct cnuas_modify_qp_request {
	__u32 ece_options;		/* CNUAS_ECE_* */
	__u32 reserved;
};

/*
 * Creating a work queue uses this too, and so does resizing with
 * CNUAS_CAP_RESIZE_SRQ. A resized queue keeps its entry size and its indexes:
 * the provider first copies driver_index and each outstanding entry.
 */
struct cnuas_create_srq_request {
	struct cnuas_user_ring ring;
	__aligned_u64 reserved[2];
};

struct cnuas_create_srq_response {
	__u32 srqn;
	__u32 reserved;
};

struct cnuas_create_ah_response {
	__u32 ah;
	__u32 reserved;
};

/* CNUAS_CAP_RAW_PACKET: the header fields that receive-side scaling can hash. */
#define CNUAS_HASH_SOURCE_IPV4		(1 << 0)
#define CNUAS_HASH_DESTINATION_IPV4	(1 << 1)
#define CNUAS_HASH_SOURCE_IPV6		(1 << 2)
#define CNUAS_HASH_DESTINATION_IPV6	(1 << 3)
#define CNUAS_HASH_SOURCE_TCP		(1 << 4)
#define CNUAS_HASH_DESTINATION_TCP	(1 << 5)
#define CNUAS_HASH_SOURCE_UDP		(1 << 6)
#define CNUAS_HASH_DESTINATION_UDP	(1 << 7)
#define CNUAS_HASH_ALL			0xff
#define CNUAS_HASH_KEY_SIZE		40

/* Creates a queue pair that has an indirection table, in place of cnuas_create_qp_request. */
struct cnuas_toeplitz_hash {
	__aligned_u64 fields;		/* CNUAS_HASH_* */
	__u8 key[CNUAS_HASH_KEY_SIZE];
	__aligned_u64 reserved[2];
};

/* CNUAS_CAP_DEVICE_MEMORY: the driver's own method of UVERBS_OBJECT_DM, and its two attributes. */
#define CNUAS_METHOD_COPY_DM		0x1000
#define CNUAS_COPY_DM_HANDLE		0x1000
#define CNUAS_COPY_DM_REQUEST		0x1001	/* cnuas_copy_dm_request */

#define CNUAS_COPY_TO_DEVICE		0
#define CNUAS_COPY_FROM_DEVICE		1
#define CNUAS_COPY_ALIGN		4	/* of offset and length */

struct cnuas_copy_dm_request {
	__aligned_u64 address;		/* in the program */
	__aligned_u64 offset;		/* in the device memory */
	__aligned_u64 length;
	__u32 direction;		/* CNUAS_COPY_TO_DEVICE or CNUAS_COPY_FROM_DEVICE */
	__u32 reserved;
};

/*
 * CNUAS_CAP_DEBUGGER: how the provider tells the device what only it knows.
 * The device ignores a report about an object of another context.
 */

#define CNUAS_HOOK_CHECK		(1 << 0)	/* report each request, and sample its memory */
#define CNUAS_HOOK_TRACE		(1 << 1)	/* report each request */
#define CNUAS_HOOK_CALLS		(1 << 2)	/* read a verdict before each verb */

/* To report, write a structure at the start of the doorbell page, 32 bits at a time, and ring. */
#define CNUAS_REPORT_SIZE		512	/* these bytes are zero again after each report */
#define CNUAS_DOORBELL_REPORT		0x810	/* write: CNUAS_REPORT_* */
/* With CNUAS_HOOK_CHECK, write the verb that has made an object, here or when it is destroyed. */
#define CNUAS_DOORBELL_MADE		0x818
#define CNUAS_DOORBELL_DESTROYED	0x820
/*
 * A 64-bit read gives the first bytes of the last request report's sample, as
 * the device sees them, in its upper 7 bytes. Its lowest byte is their number.
 */
#define CNUAS_DOORBELL_SAMPLE		0x848
/* A 64-bit read at this offset + 8 * verb counts a call, and gives the errno to fail it with, or 0. */
#define CNUAS_DOORBELL_VERDICT		0xc00

#define CNUAS_VERB_OPEN_DEVICE		1
#define CNUAS_VERB_QUERY_DEVICE		2
#define CNUAS_VERB_QUERY_PORT		3
#define CNUAS_VERB_ALLOC_PD		4
#define CNUAS_VERB_DEALLOC_PD		5
#define CNUAS_VERB_REG_MR		6
#define CNUAS_VERB_REREG_MR		7
#define CNUAS_VERB_DEREG_MR		8
#define CNUAS_VERB_ALLOC_MW		9
#define CNUAS_VERB_DEALLOC_MW		10
#define CNUAS_VERB_BIND_MW		11
#define CNUAS_VERB_CREATE_CQ		12
#define CNUAS_VERB_RESIZE_CQ		13
#define CNUAS_VERB_DESTROY_CQ		14
#define CNUAS_VERB_POLL_CQ		15
#define CNUAS_VERB_REQ_NOTIFY_CQ	16
#define CNUAS_VERB_CREATE_SRQ		17
#define CNUAS_VERB_MODIFY_SRQ		18
#define CNUAS_VERB_DESTROY_SRQ		19
#define CNUAS_VERB_POST_SRQ_RECV	20
#define CNUAS_VERB_CREATE_QP		21
#define CNUAS_VERB_MODIFY_QP		22
#define CNUAS_VERB_QUERY_QP		23
#define CNUAS_VERB_DESTROY_QP		24
#define CNUAS_VERB_POST_SEND		25
#define CNUAS_VERB_POST_RECV		26
#define CNUAS_VERB_CREATE_AH		27
#define CNUAS_VERB_DESTROY_AH		28
#define CNUAS_VERB_ATTACH_MCAST		29
#define CNUAS_VERB_DETACH_MCAST		30

#define CNUAS_REPORT_POSTED		1	/* cnuas_request_report, before the device may take it */
#define CNUAS_REPORT_POLLED		2	/* cnuas_request_report */
#define CNUAS_REPORT_FAILED		3	/* cnuas_request_report: polled, with an error */
#define CNUAS_REPORT_FULL		4	/* cnuas_request_report: refused for lack of room */
#define CNUAS_REPORT_FINDING		5	/* cnuas_finding_report */
#define CNUAS_REPORT_ATTRIBUTES		6	/* cnuas_attributes_report */
#define CNUAS_REPORT_CHANNEL		7	/* the 32-bit number of a CQ that has a channel */

#define CNUAS_QUEUE_SEND		0
#define CNUAS_QUEUE_RECEIVE		1
#define CNUAS_QUEUE_SHARED		2

struct cnuas_request_report {
	__aligned_u64 wr_id;
	__u32 queue;		/* CNUAS_QUEUE_* */
	__u32 number;		/* of the queue pair, or of the shared receive queue */
	__u32 tag;
	__u32 index;		/* POSTED: in the ring */
	__u32 count;		/* FULL: as in cnuas_finding_report */
	__u32 reserved;
	struct cnuas_sge sample;
};

/* It is followed by three strings that end in a null: a name, a cause and a remedy. */
struct cnuas_finding_report {
	__aligned_u64 wr_id;
	__u32 has_wr_id;
	__u32 verb;		/* CNUAS_VERB_* */
	__u32 error;		/* the call's errno; zero for a misuse that fails no call */
	__u32 qpn;		/* or zero */
	__u32 count;		/* how often it has happened since its last report */
	__u32 reserved;
};

/* The kernel has refused to modify a queue pair, or to create an address handle. */
struct cnuas_attributes_report {
	__u32 verb;
	__u32 error;
	__u32 qpn;
	__u32 mask;		/* this and the rest are as in struct ibv_qp_attr */
	__u32 qp_state;
	__u32 cur_qp_state;
	__u32 path_mtu;
	__u16 pkey_index;
	__u8 port_num;
	__u8 max_rd_atomic;
	__u8 max_dest_rd_atomic;
	__u8 min_rnr_timer;
	__u8 timeout;
	__u8 retry_cnt;
	__u8 rnr_retry;
	__u8 ah_port_num;
	__u8 is_global;
	__u8 sgid_index;
	__u8 dgid[16];
	__u8 sl;
	__u8 reserved[7];
};

#endif /* CNUAS_ABI_H */
