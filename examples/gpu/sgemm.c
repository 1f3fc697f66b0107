// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Multiplies two small matrices on the GPU, and prints the product.
 *
 * It also runs on a machine with no CnuasGPU, where the runtime holds a GPU inside the process.
 */
#include <cnuasrt.h>
#include <err.h>
#include <stdio.h>

#define GPU(call) ((call) ? errx(1, "%s: %s", #call, cnuasGetErrorString(cnuasGetLastError())) : (void)0)

int main(void)
{
	float a[2][3] = { { 1, 2, 3 }, { 4, 5, 6 } };
	float b[3][2] = { { 7, 8 }, { 9, 10 }, { 11, 12 } };
	float c[2][2];
	void *gpu_a, *gpu_b, *gpu_c;

	GPU(cnuasMalloc(&gpu_a, sizeof(a)));
	GPU(cnuasMalloc(&gpu_b, sizeof(b)));
	GPU(cnuasMalloc(&gpu_c, sizeof(c)));
	GPU(cnuasMemcpy(gpu_a, a, sizeof(a), cnuasMemcpyHostToDevice));
	GPU(cnuasMemcpy(gpu_b, b, sizeof(b), cnuasMemcpyHostToDevice));

	/* C = 1 A B + 0 C. The launch returns at once, and the copy waits for the kernel. */
	GPU(cnuasSgemm(2, 2, 3, 1, gpu_a, gpu_b, 0, gpu_c, NULL));
	GPU(cnuasMemcpy(c, gpu_c, sizeof(c), cnuasMemcpyDeviceToHost));

	printf("%g %g\n%g %g\n", c[0][0], c[0][1], c[1][0], c[1][1]);
	return 0;
}
