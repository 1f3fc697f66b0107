// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * nccl_transport host|gpu [SERVER]
 *
 * Drives NCCL's own InfiniBand transport as NCCL's proxy thread does, between two ranks. Each rank
 * sends and receives at once, and checks every byte of its receive area. Start one rank with no
 * SERVER, and give the other that rank's address.
 */
#include <cuda.h>
#include <err.h>
#include <netdb.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* What nccl_net.h needs from the headers that we do not have. */
typedef int ncclResult_t, ncclDataType_t, ncclRedOp_t, ncclNetDeviceType;
typedef void *ncclDebugLogger_t;
typedef struct offload ncclNetDeviceHandle_v7_t, ncclNetDeviceHandle_v8_t;
#include <nccl_net.h>

extern ncclNet_v8_t ncclNetIb;

/* NCCL's objects refer to CUDA's runtime. The transport uses it only to label its log lines. */
int cudaGetDevice(int *device)
{
	*device = 0;
	return 0;
}

#define NEVER_CALLED(function) void function(void) { errx(1, "NCCL called " #function); }
NEVER_CALLED(cudaDeviceGetAttribute)
NEVER_CALLED(cudaDeviceGetPCIBusId)
NEVER_CALLED(cudaGetErrorString)

#define CHECK(condition)                                  \
	do {                                              \
		if (!(condition))                         \
			errx(1, "not so: %s", #condition); \
	} while (0)

/* NCCL, CUDA and the socket calls all return 0 for success. */
#define MUST(call) CHECK((call) == 0)

#define PORT "18701"
#define MIB (1 << 20)
/* The memory is a send area and then a receive area. A gap surrounds each message. */
#define GAP 4099
#define AREA (5 * MIB)
#define MAX_GROUP 4

/* The sizes of the messages that one receive takes. A group uses another protocol than one does. */
static const struct group {
	int count, sizes[MAX_GROUP];
} groups[] = {
	{ 1, { 1 } },
	{ 1, { 0 } },
	{ 1, { 4097 } },
	{ 1, { 4 * MIB } },
	{ 4, { MIB, 0, 65537, 3 } },
	{ 2, { 2 * MIB + 1, MIB } },
};

static bool is_on_gpu;
static int rank;
static char *memory;
static void *sender, *receiver, *send_region, *receive_region;
static size_t bytes_to_device, bytes_to_host;

/* Opens the TCP connection over which the ranks introduce themselves. */
static int meet(const char *server)
{
	struct addrinfo *address, hints = {
		.ai_flags = AI_PASSIVE,
		.ai_family = AF_INET,
		.ai_socktype = SOCK_STREAM,
	};
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	MUST(getaddrinfo(server, PORT, &hints, &address));
	if (server) {
		MUST(connect(fd, address->ai_addr, address->ai_addrlen));
		return fd;
	}
	MUST(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)));
	MUST(bind(fd, address->ai_addr, address->ai_addrlen));
	MUST(listen(fd, 1));
	return accept(fd, NULL, NULL);
}

static void swap_with_peer(int peer, void *bytes, ssize_t size)
{
	CHECK(send(peer, bytes, size, 0) == size);
	CHECK(recv(peer, bytes, size, MSG_WAITALL) == size);
}

static void connect_both_ways(int peer)
{
	char handle[NCCL_NET_HANDLE_MAXSIZE] = { 0 };
	ncclNetDeviceHandle_v8_t *offload = NULL;
	ncclNetProperties_v8_t properties;
	void *listener;
	int adapters;

	MUST(ncclNetIb.init(NULL));
	MUST(ncclNetIb.devices(&adapters));
	CHECK(adapters > 0);
	MUST(ncclNetIb.getProperties(0, &properties));
	CHECK(properties.ptrSupport == (NCCL_PTR_HOST | NCCL_PTR_DMABUF));
	printf("NCCL's %s transport uses %s\n", ncclNetIb.name, properties.name);

	MUST(ncclNetIb.listen(0, handle, &listener));
	swap_with_peer(peer, handle, sizeof(handle));
	while (!sender || !receiver) {
		if (!sender)
			MUST(ncclNetIb.connect(0, handle, &sender, &offload));
		if (!receiver)
			MUST(ncclNetIb.accept(listener, &receiver, &offload));
	}
	MUST(ncclNetIb.closeListen(listener));
}

static void allocate(void)
{
	CUcontext context;

	if (!is_on_gpu) {
		CHECK(memory = aligned_alloc(4096, 2 * AREA));
		return;
	}
	MUST(cuInit(0));
	MUST(cuDevicePrimaryCtxRetain(&context, 0));
	MUST(cuCtxSetCurrent(context));
	MUST(cuMemAlloc((CUdeviceptr *)&memory, 2 * AREA));
}

static void *register_area(void *connection, char *area)
{
	void *region;
	int fd;

	if (!is_on_gpu) {
		MUST(ncclNetIb.regMr(connection, area, AREA, NCCL_PTR_HOST, &region));
		return region;
	}
	/* Without a dma-buf, NCCL hands the device pointer to ibv_reg_mr. */
	CHECK(ncclNetIb.regMr(connection, area, AREA, NCCL_PTR_CUDA, &region) != 0);
	MUST(cuMemGetHandleForAddressRange(&fd, (CUdeviceptr)memory, 2 * AREA,
					   CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0));
	MUST(ncclNetIb.regMrDmaBuf(connection, area, AREA, NCCL_PTR_CUDA, area - memory, fd,
				   &region));
	MUST(close(fd));
	return region;
}

static void copy(void *to, const void *from, size_t size, size_t *counter)
{
	if (is_on_gpu) {
		MUST(cuMemcpy((CUdeviceptr)to, (CUdeviceptr)from, size));
		*counter += size;
	} else {
		memcpy(to, from, size);
	}
}

/* Where a group's message starts in an area. For `index == count`, the part of the area in use. */
static size_t offset_of(const struct group *group, int index)
{
	return GAP + (index ? offset_of(group, index - 1) + group->sizes[index - 1] : 0);
}

/* What an area looks like with the group's messages from `from` in it, and `filler` around them. */
static const char *picture(const struct group *group, int from, int filler)
{
	static char area[AREA];
	unsigned int state = 2 * (group - groups) + from;

	memset(area, filler, offset_of(group, group->count));
	for (int i = 0; i < group->count; i++) {
		char *message = area + offset_of(group, i);

		for (int byte = 0; byte < group->sizes[i]; byte++)
			message[byte] = (state = state * 1664525 + 1013904223) >> 24;
	}
	return area;
}

static void wait_for(void *request, int *sizes)
{
	for (int is_done = 0; !is_done;)
		MUST(ncclNetIb.test(request, &is_done, sizes));
}

static void exchange(const struct group *group)
{
	static char arrived[AREA];
	size_t used = offset_of(group, group->count);
	void *places[MAX_GROUP], *regions[MAX_GROUP], *sends[MAX_GROUP] = { 0 }, *receive = NULL;
	int sizes[MAX_GROUP], tags[MAX_GROUP];

	copy(memory, picture(group, rank, 0x55), used, &bytes_to_device);
	copy(memory + AREA, memset(arrived, 0xee, used), used, &bytes_to_device);
	for (int i = 0; i < group->count; i++) {
		places[i] = memory + AREA + offset_of(group, i);
		regions[i] = receive_region;
		/* A receive may offer more room than the message needs. */
		sizes[i] = group->sizes[i] + 1;
		tags[i] = i;
	}

	while (!receive)
		MUST(ncclNetIb.irecv(receiver, group->count, places, sizes, tags, regions,
				     &receive));
	/* The tags match sends to places, so their order is free. */
	for (int i = group->count - 1; i >= 0; i--)
		while (!sends[i])
			MUST(ncclNetIb.isend(sender, memory + offset_of(group, i), group->sizes[i],
					     i, send_region, &sends[i]));
	for (int i = 0; i < group->count; i++)
		wait_for(sends[i], NULL);
	wait_for(receive, sizes);
	MUST(memcmp(sizes, group->sizes, group->count * sizeof(int)));

	/* The flush reads the GPU's memory, through a queue pair that is connected to itself. */
	if (is_on_gpu && group->sizes[0]) {
		void *flush = NULL;

		MUST(ncclNetIb.iflush(receiver, group->count, places, sizes, regions, &flush));
		CHECK(flush);
		wait_for(flush, NULL);
	}

	copy(arrived, memory + AREA, used, &bytes_to_host);
	MUST(memcmp(arrived, picture(group, !rank, 0xee), used));
}

int main(int argc, char **argv)
{
	if (argc < 2 || argc > 3 || (strcmp(argv[1], "host") && strcmp(argv[1], "gpu")))
		errx(2, "usage: nccl_transport host|gpu [SERVER]");
	is_on_gpu = strcmp(argv[1], "gpu") == 0;
	rank = argc == 3;

	int peer = meet(argv[2]);

	allocate();
	connect_both_ways(peer);
	send_region = register_area(sender, memory);
	receive_region = register_area(receiver, memory + AREA);
	for (size_t i = 0; i < sizeof(groups) / sizeof(*groups); i++)
		exchange(&groups[i]);

	/* The peer may still be waiting for an acknowledgement from our queue pair. */
	swap_with_peer(peer, &(char){ 0 }, 1);
	MUST(ncclNetIb.deregMr(sender, send_region));
	MUST(ncclNetIb.deregMr(receiver, receive_region));
	MUST(ncclNetIb.closeSend(sender));
	MUST(ncclNetIb.closeRecv(receiver));
	printf("rank %d: every byte is right\n", rank);
	printf("copied %zu bytes to the GPU and %zu from it\n", bytes_to_device, bytes_to_host);
	return 0;
}
