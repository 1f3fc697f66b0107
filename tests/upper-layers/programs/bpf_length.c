// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Loads a tc classifier that returns its packet's length, and has the kernel run it on 100 bytes.
 */
#include <err.h>
#include <linux/bpf.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The kernel wants zeros in every unused byte of the union, so each call leaves it cleared. */
static union bpf_attr attr;

static int bpf(enum bpf_cmd command, uint32_t *returned)
{
	int result = syscall(SYS_bpf, command, &attr, sizeof(attr));

	if (result < 0)
		err(1, "BPF command %d", command);
	if (returned)
		*returned = attr.test.retval;
	memset(&attr, 0, sizeof(attr));
	return result;
}

int main(void)
{
	const struct bpf_insn code[] = {
		{ .code = BPF_LDX | BPF_MEM | BPF_W, .dst_reg = BPF_REG_0, .src_reg = BPF_REG_1,
		  .off = offsetof(struct __sk_buff, len) },
		{ .code = BPF_JMP | BPF_EXIT },
	};
	struct bpf_prog_info info = {};
	char packet[100] = {};
	uint32_t length;
	int program;

	attr.prog_type = BPF_PROG_TYPE_SCHED_CLS;
	attr.insns = (uintptr_t)code;
	attr.insn_cnt = sizeof(code) / sizeof(*code);
	attr.license = (uintptr_t)"Dual MIT/GPL";
	program = bpf(BPF_PROG_LOAD, NULL);

	attr.test.prog_fd = program;
	attr.test.data_in = (uintptr_t)packet;
	attr.test.data_size_in = sizeof(packet);
	bpf(BPF_PROG_TEST_RUN, &length);

	attr.info.bpf_fd = program;
	attr.info.info = (uintptr_t)&info;
	attr.info.info_len = sizeof(info);
	bpf(BPF_OBJ_GET_INFO_BY_FD, NULL);

	printf("length %u, %s\n", length, info.jited_prog_len ? "compiled" : "interpreted");
	return 0;
}
