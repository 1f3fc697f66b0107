/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * CnuasGPU ABI 1: all that user space shares with the kernel and the device.
 * docs/gpu-hardware.md gives the protocols that use these layouts.
 *
 * Integers are little-endian. Reserved fields must be zero. A field that holds
 * a float has the 32 bits of its IEEE 754 encoding.
 */
#ifndef CNUASGPU_ABI_H
#define CNUASGPU_ABI_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define CNUASGPU_ABI_VERSION		1
#define CNUASGPU_PCI_VENDOR		0x1af4
#define CNUASGPU_PCI_DEVICE		0x10f9

/* Memory is allocated, mapped and exported in pages of this size. */
#define CNUASGPU_PAGE_SIZE		4096

/*
 * The ioctls of /dev/cnuasgpuN. Each passes one structure, in and out.
 *
 * The queries work on any open file. The others need the file to have a
 * context, and fail with EINVAL otherwise. All fail with ENODEV once the device
 * has been lost: removed, reset or unbound. The file stays dead after that.
 */

#define CNUASGPU_IOCTL_TYPE		0xc7

#define CNUASGPU_NR_QUERY_INFO		0x00
#define CNUASGPU_NR_QUERY_USAGE		0x01
#define CNUASGPU_NR_QUERY_PROCESS	0x02
#define CNUASGPU_NR_QUERY_LINK		0x03
#define CNUASGPU_NR_CREATE_CONTEXT	0x10
#define CNUASGPU_NR_ALLOCATE		0x20
#define CNUASGPU_NR_MAP_HOST		0x21
#define CNUASGPU_NR_UNMAP		0x22
#define CNUASGPU_NR_EXPORT		0x23
#define CNUASGPU_NR_CREATE_STREAM	0x30
#define CNUASGPU_NR_DESTROY_STREAM	0x31
#define CNUASGPU_NR_DOORBELL		0x32
#define CNUASGPU_NR_WAIT		0x33

/* The request number of an ioctl, as in CNUASGPU_IOCTL(ALLOCATE, range). */
#define CNUASGPU_IOCTL(name, structure) \
	_IOWR(CNUASGPU_IOCTL_TYPE, CNUASGPU_NR_##name, struct cnuasgpu_##structure)

/* QUERY_INFO. All fields are results. */
struct cnuasgpu_info {
	__u32 abi_version;
	__u32 gpu_id;			/* the host's number for this GPU, unique in a lab */
	__aligned_u64 capabilities;	/* none is defined yet */
	__aligned_u64 memory_size;
	__u32 sm_count;			/* how many kernels can run at once */
	__u32 max_stream_entries;
	__u32 pci_domain;		/* the kernel fills in these two */
	__u32 pci_address;		/* bus << 8 | device << 3 | function */
	__u32 reserved[6];
};

/* QUERY_USAGE. All fields are results. The counts start at the last reset. */
struct cnuasgpu_usage {
	__aligned_u64 memory_used;	/* includes freed memory that a dma-buf or mmap() keeps */
	__aligned_u64 bytes_to_device;	/* that the copy engine has read from host memory */
	__aligned_u64 bytes_to_host;	/* that it has written to host memory */
	__aligned_u64 launches;		/* kernels that have finished */
	__u32 utilization;		/* percent of the last 250 ms in which a kernel ran */
	__u32 contexts;
	__u32 reserved[6];
};

/*
 * QUERY_PROCESS describes the first context whose number is at least `context`,
 * and fails with ENOENT if there is none. The pid is that of the context's
 * creator in the caller's PID namespace. If it has none there, pid and name are
 * zero.
 */
struct cnuasgpu_process {
	__u32 context;
	__u32 pid;
	__aligned_u64 memory_used;
	__u8 name[16];			/* padded with zeroes */
};

#define CNUASGPU_MAX_PEERS		31

/* QUERY_LINK describes the GPU's CnuasLink port. All fields are results. */
struct cnuasgpu_link {
	__aligned_u64 rate;		/* in bit/s; zero unless the link is shaped */
	__aligned_u64 bytes_sent;	/* of device memory; retransmissions count again */
	__aligned_u64 bytes_received;	/* that were stored in device memory */
	__aligned_u64 retransmissions;	/* times that a copy went back to a lost packet */
	__aligned_u64 crc_errors;
	__u32 is_up;			/* 0 or 1 */
	__u32 peer_count;
	__u32 peers[CNUASGPU_MAX_PEERS];	/* the gpu_id of each GPU that it hears, rising */
	__u32 reserved[5];
};

/*
 * CREATE_CONTEXT gives the file a context: an empty address space, and no
 * streams. A file has at most one (EBUSY). Closing the file destroys it all.
 */
struct cnuasgpu_new_context {
	__u32 flags;			/* none is defined yet */
	__u32 reserved;
};

/*
 * A range of the context's address space. The program chooses all addresses.
 * Zero is not an address, and ranges may not overlap (EBUSY).
 *
 * ALLOCATE puts `length` bytes of zeroed device memory at `address`, which is
 * page-aligned and below 2^63, or fails with ENOMEM. mmap() with MAP_SHARED
 * maps whole pages of one allocation for the CPU; its offset is their address.
 *
 * UNMAP removes the range that starts at `address`, of either kind. `length`
 * is zero. Work that still needs the range fails. Device memory is freed once
 * no dma-buf and no mmap() has any of it.
 */
struct cnuasgpu_range {
	__aligned_u64 address;
	__aligned_u64 length;
};

/* The device may also write the memory. */
#define CNUASGPU_MAP_WRITE		(1 << 0)

/*
 * MAP_HOST pins the caller's memory at `host_address`, which needs no
 * alignment, and puts it at `address`. It counts against RLIMIT_MEMLOCK.
 */
struct cnuasgpu_host_range {
	__aligned_u64 address;
	__aligned_u64 length;
	__aligned_u64 host_address;
	__u32 flags;			/* CNUASGPU_MAP_* */
	__u32 reserved;
};

/* EXPORT makes a dma-buf of whole pages of one allocation. It is closed on exec. */
struct cnuasgpu_export {
	__aligned_u64 address;
	__aligned_u64 length;
	__u32 flags;			/* none is defined yet */
	__s32 fd;			/* result */
};

/*
 * CREATE_STREAM pins two zeroed rings in the caller's memory. Each is
 * page-aligned, and has the layout of a CnuasNIC ring (cnuas-abi.h) with
 * `entries` entries.
 */
struct cnuasgpu_new_stream {
	__aligned_u64 work;		/* a ring of cnuasgpu_work */
	__aligned_u64 completions;	/* a ring of cnuasgpu_completion */
	__u32 entries;			/* a power of two */
	__u32 stream;			/* result; not reused before 2^32 others have been made */
};

/* DESTROY_STREAM drops the work that is left. DOORBELL is for when the work ring asks for one. */
struct cnuasgpu_stream {
	__u32 stream;
	__u32 reserved;
};

/* Only read the count, and do not sleep. */
#define CNUASGPU_WAIT_NONBLOCK		(1 << 0)

/*
 * The driver counts the interrupts that armed completion rings raise. WAIT
 * sleeps until that count differs from `interrupts`, and returns the new count.
 */
struct cnuasgpu_wait {
	__u32 interrupts;
	__u32 flags;			/* CNUASGPU_WAIT_* */
};

/* Work. A stream carries out its entries one after another. */

#define CNUASGPU_OP_MARK		1	/* no arguments; only completes */
#define CNUASGPU_OP_COPY		2	/* cnuasgpu_copy */
#define CNUASGPU_OP_FILL		3	/* cnuasgpu_fill */
#define CNUASGPU_OP_WAIT		4	/* cnuasgpu_dependency */
#define CNUASGPU_OP_LAUNCH		5	/* the arguments of `kernel` */
#define CNUASGPU_OP_WAIT_VALUE		6	/* cnuasgpu_value */
#define CNUASGPU_OP_LOAD_MODULE		7	/* cnuasgpu_object */
#define CNUASGPU_OP_UNLOAD_MODULE	8	/* cnuasgpu_module */
#define CNUASGPU_OP_LAUNCH_GRID		9	/* cnuasgpu_grid */
#define CNUASGPU_OP_LINK_EXPORT		10	/* cnuasgpu_link_export */
#define CNUASGPU_OP_LINK_REVOKE		11	/* cnuasgpu_link_key */
#define CNUASGPU_OP_LINK_WRITE		12	/* cnuasgpu_link_copy */
#define CNUASGPU_OP_LINK_READ		13	/* cnuasgpu_link_copy */

/* The entry is not carried out, and fails with CANCELLED, if the one before it has failed. */
#define CNUASGPU_WORK_DEPENDENT		(1 << 0)

#define CNUASGPU_MAX_ARGUMENTS		240

struct cnuasgpu_work {
	__u32 operation;		/* CNUASGPU_OP_* */
	__u32 kernel;			/* CNUASGPU_KERNEL_* for a launch, else zero */
	__u32 flags;			/* CNUASGPU_WORK_* */
	__u32 reserved;
	__u8 arguments[CNUASGPU_MAX_ARGUMENTS];	/* padded with zeroes */
};

/* Each side lies within one range. The result is undefined if they overlap. */
struct cnuasgpu_copy {
	__aligned_u64 destination;
	__aligned_u64 source;
	__aligned_u64 length;
};

/* Repeats the four bytes of `pattern`, from the first byte of `destination` on. */
struct cnuasgpu_fill {
	__aligned_u64 destination;
	__aligned_u64 length;
	__u32 pattern;
	__u32 reserved;
};

/*
 * Waits until another stream of the context has made `completions` completions,
 * modulo 2^32, or has been destroyed.
 */
struct cnuasgpu_dependency {
	__u32 stream;
	__u32 completions;
};

#define CNUASGPU_VALUE_BITS		31

/*
 * Waits until the aligned word of device memory at `address` has reached
 * `value`, modulo 2^CNUASGPU_VALUE_BITS. A word with its top bit set makes the
 * entry fail with CANCELLED. The device reads the word again after each entry of
 * any stream and each write by CnuasLink, but not after a write through its BAR.
 */
struct cnuasgpu_value {
	__aligned_u64 address;
	__u32 value;
	__u32 reserved;
};

/*
 * Loadable kernels. docs/gpu-kernels.md specifies CnuasIR. They reach the device
 * memory that the context has in the upper half of an address space of
 * CNUASGPU_KERNEL_ADDRESS_BITS, in whole pages.
 */

#define CNUASGPU_KERNEL_ADDRESS_BITS	46
#define CNUASGPU_MAX_OBJECT_SIZE	1048576
#define CNUASGPU_MAX_BLOCK_THREADS	1024
#define CNUASGPU_MAX_SHARED_SIZE	49152
#define CNUASGPU_MAX_PARAMETER_SIZE	200
#define CNUASGPU_MAX_KERNEL_MS		600000

/*
 * Compiles the CnuasIR object at `address`, which lies within one range. The
 * number `module` stays taken until it is unloaded, even if this fails.
 */
struct cnuasgpu_object {
	__aligned_u64 address;
	__u32 length;
	__u32 module;			/* any number that the context is not using */
};

/* Kernels that have started still run to their end. */
struct cnuasgpu_module {
	__u32 module;
	__u32 reserved;
};

/* Runs a kernel in fewer than 2^32 blocks. No dimension is zero. */
struct cnuasgpu_grid {
	__u32 module;
	__u32 kernel;			/* its place among the object's kernels */
	__u32 blocks[3];
	__u32 threads[3];		/* of each block */
	__u32 time_limit_ms;		/* of processor time */
	__u32 reserved;
	__u8 parameters[CNUASGPU_MAX_PARAMETER_SIZE];	/* laid out as the object says */
};

/* CnuasLink. Its operands are device memory, and each lies within one range. */

#define CNUASGPU_LINK_READABLE		(1 << 0)
#define CNUASGPU_LINK_WRITABLE		(1 << 1)

/*
 * Lets any GPU that knows `key` reach the memory, until the context revokes the
 * key or unmaps the range. No other export of the GPU may have that key.
 */
struct cnuasgpu_link_export {
	__aligned_u64 address;
	__aligned_u64 length;
	__aligned_u64 key;
	__u32 flags;			/* CNUASGPU_LINK_* */
	__u32 reserved;
};

struct cnuasgpu_link_key {
	__aligned_u64 key;
};

/* Completes once all the data is in its destination. */
struct cnuasgpu_link_copy {
	__aligned_u64 address;		/* in this context */
	__aligned_u64 length;
	__aligned_u64 key;		/* of the peer's export */
	__aligned_u64 offset;		/* in that export */
	__u32 peer;			/* a gpu_id */
	__u32 reserved;
};

#define CNUASGPU_DONE			0
#define CNUASGPU_BAD_WORK		1	/* unknown, or an argument is out of range */
#define CNUASGPU_BAD_ADDRESS		2	/* `value` is the address */
#define CNUASGPU_CANCELLED		3
#define CNUASGPU_NO_RESOURCES		4
#define CNUASGPU_BAD_MODULE		5	/* not CnuasIR, too costly to compile, or not loaded */
#define CNUASGPU_NO_RUNNER		6	/* the host cannot run loadable kernels */
#define CNUASGPU_LINK_DOWN		7
#define CNUASGPU_NO_ANSWER		8	/* from the peer */
#define CNUASGPU_REFUSED		9	/* the peer has no export that allows the copy */

/* A thread has ended its launch. The completion names the thread. */
#define CNUASGPU_THREAD_BAD_ADDRESS	16	/* `value` is the address; all ones if unknown */
#define CNUASGPU_THREAD_TIMEOUT		17
#define CNUASGPU_THREAD_DIVERGED	18	/* `value` is the line of the barrier that it missed */
#define CNUASGPU_THREAD_STACK_OVERFLOW	19
#define CNUASGPU_THREAD_BAD_DIVISION	20	/* of integers: by zero, or with overflow */
#define CNUASGPU_THREAD_MISALIGNED	21	/* an atomic operation */
#define CNUASGPU_THREAD_TRAP		22	/* any other trap */

/* Every entry gets one, in order. A failure does not stop the later entries. */
struct cnuasgpu_completion {
	__u32 status;			/* CNUASGPU_DONE, or one of the failures above */
	__u32 block;			/* these two count along x first, then y, then z */
	__u32 thread;
	__u32 reserved;
	__aligned_u64 time;		/* nanoseconds on the device's clock */
	__aligned_u64 value;		/* a kernel's result */
};

/*
 * The fixed kernels. They work on floats in device memory. An operand lies
 * within one allocation, and its address, that of its first element, is a
 * multiple of 4. Strides count elements, and may be negative. A vector with a
 * stride of 0 is one element, which a kernel then updates `count` times in turn.
 */

#define CNUASGPU_KERNEL_SGEMM		1	/* cnuasgpu_sgemm */
#define CNUASGPU_KERNEL_VECTOR_ADD	2	/* cnuasgpu_vector_add */
#define CNUASGPU_KERNEL_VECTOR_DOT	3	/* cnuasgpu_vector_dot */
#define CNUASGPU_KERNEL_VECTOR_SCALE	4	/* cnuasgpu_vector_scale */
#define CNUASGPU_KERNEL_VECTOR_TRANSFORM 5	/* cnuasgpu_vector_transform */
#define CNUASGPU_KERNEL_VECTOR_REDUCE	6	/* cnuasgpu_vector_reduce */
#define CNUASGPU_KERNEL_BAND_MULTIPLY	7	/* cnuasgpu_band_multiply */
#define CNUASGPU_KERNEL_BAND_SOLVE	8	/* cnuasgpu_band_solve */
#define CNUASGPU_KERNEL_COMBINE		9	/* cnuasgpu_combine */

struct cnuasgpu_vector {
	__aligned_u64 address;
	__s32 stride;
	__u32 reserved;
};

struct cnuasgpu_matrix {
	__aligned_u64 address;
	__s32 row_stride;		/* from one row to the next */
	__s32 column_stride;
};

/*
 * C = alpha A B + beta C, where C is m by n and A is m by k. No two elements of
 * C may share an address. C is not read if beta is 0, nor A and B if alpha is.
 */
struct cnuasgpu_sgemm {
	struct cnuasgpu_matrix a;
	struct cnuasgpu_matrix b;
	struct cnuasgpu_matrix c;
	__u32 m;
	__u32 n;
	__u32 k;
	__u32 alpha;			/* a float */
	__u32 beta;			/* a float */
	__u32 reserved;
};

/* sum = alpha x + y. `sum` may be the same vector as x or y. */
struct cnuasgpu_vector_add {
	struct cnuasgpu_vector x;
	struct cnuasgpu_vector y;
	struct cnuasgpu_vector sum;
	__aligned_u64 count;
	__u32 alpha;			/* a float */
	__u32 reserved;
};

/* The result is the dot product, which is summed as a double: its 64 bits. */
struct cnuasgpu_vector_dot {
	struct cnuasgpu_vector x;
	struct cnuasgpu_vector y;
	__aligned_u64 count;
};

/* x = alpha x */
struct cnuasgpu_vector_scale {
	struct cnuasgpu_vector x;
	__aligned_u64 count;
	__u32 alpha;			/* a float */
	__u32 reserved;
};

#define CNUASGPU_TRANSFORM_COPY		1	/* y = x, bit for bit */
#define CNUASGPU_TRANSFORM_SWAP		2	/* (x, y) = (y, x), bit for bit */
#define CNUASGPU_TRANSFORM_ROTATE	3	/* (x, y) = (h11 x + h12 y, h21 x + h22 y) */

/* Changes each pair of an element of x and the same element of y. */
struct cnuasgpu_vector_transform {
	struct cnuasgpu_vector x;
	struct cnuasgpu_vector y;
	__aligned_u64 count;
	__u32 h[4];			/* the floats h11, h21, h12 and h22 to rotate, else zero */
	__u32 operation;		/* CNUASGPU_TRANSFORM_* */
	__u32 reserved;
};

#define CNUASGPU_REDUCE_SUM		1	/* their sum as a double: its 64 bits */
#define CNUASGPU_REDUCE_LARGEST		2	/* the index from 0 of the first largest */

/*
 * The result comes from the magnitudes of the elements, and is 0 if there are
 * none. A NaN counts as the largest only if it is the first element.
 */
struct cnuasgpu_vector_reduce {
	struct cnuasgpu_vector x;
	__aligned_u64 count;
	__u32 operation;		/* CNUASGPU_REDUCE_* */
	__u32 reserved;
};

/*
 * These need a triangular matrix: a square one with no subdiagonals or no
 * superdiagonals. A packed one is a whole triangle with no gaps, and its strides
 * are zero. The first two flags exclude each other, and so do the last two.
 */
#define CNUASGPU_BAND_SYMMETRIC		(1 << 0)	/* the other side mirrors the band */
#define CNUASGPU_BAND_UNIT_DIAGONAL	(1 << 1)	/* the diagonal is ones, and is not read */
#define CNUASGPU_BAND_PACKED_COLUMNS	(1 << 2)	/* column after column */
#define CNUASGPU_BAND_PACKED_ROWS	(1 << 3)	/* row after row */

/*
 * A matrix of which only the main diagonal and those next to it are stored. The
 * other elements count as zeroes. They are neither read nor written, and need
 * not lie within the allocation. A count of diagonals may exceed the matrix's.
 * The band kernels take fewer than 2^31 rows and columns.
 */
struct cnuasgpu_band {
	struct cnuasgpu_matrix elements;
	__u32 subdiagonals;
	__u32 superdiagonals;
	__u32 flags;			/* CNUASGPU_BAND_* */
	__u32 reserved;
};

/*
 * Like cnuasgpu_sgemm, for the elements in the band of C. The only flags of C
 * are those of packing. C may be the same matrix as B if A is triangular and not
 * symmetric. The result is undefined if elements of C share an address.
 */
struct cnuasgpu_band_multiply {
	struct cnuasgpu_band a;
	struct cnuasgpu_matrix b;
	struct cnuasgpu_band c;
	__u32 m;
	__u32 n;
	__u32 k;
	__u32 alpha;			/* a float */
	__u32 beta;			/* a float */
	__u32 reserved;
};

/* Solves A X = alpha B, where A is triangular and not symmetric. X replaces B, which is m by n. */
struct cnuasgpu_band_solve {
	struct cnuasgpu_band a;
	struct cnuasgpu_matrix b;
	__u32 m;
	__u32 n;
	__u32 alpha;			/* a float */
	__u32 reserved;
};

#define CNUASGPU_TYPE_I8		0
#define CNUASGPU_TYPE_U8		1
#define CNUASGPU_TYPE_I32		2
#define CNUASGPU_TYPE_U32		3
#define CNUASGPU_TYPE_I64		4
#define CNUASGPU_TYPE_U64		5
#define CNUASGPU_TYPE_F16		6
#define CNUASGPU_TYPE_F32		7
#define CNUASGPU_TYPE_F64		8
#define CNUASGPU_TYPE_BF16		9

#define CNUASGPU_COMBINE_SUM		0
#define CNUASGPU_COMBINE_PRODUCT	1
#define CNUASGPU_COMBINE_MAX		2
#define CNUASGPU_COMBINE_MIN		3

/*
 * result = (x `operation` y) / divisor, element by element: a step of a
 * reduction among GPUs. Unlike the other kernels, it takes elements of any type,
 * with no gaps. Integers wrap. `result` may be the same as x or y.
 */
struct cnuasgpu_combine {
	__aligned_u64 x;
	__aligned_u64 y;
	__aligned_u64 result;
	__aligned_u64 count;
	__u32 element;			/* CNUASGPU_TYPE_* */
	__u32 operation;		/* CNUASGPU_COMBINE_* */
	__u32 divisor;			/* from 1 to 127 */
	__u32 reserved;
};

#endif
