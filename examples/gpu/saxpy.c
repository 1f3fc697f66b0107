// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Computes y = a x + y with the kernel in saxpy-kernel.c, and prints the last element.
 *
 * Run it in the folder that has saxpy-kernel.cnuasir.
 */
#include <cnuasrt.h>
#include <err.h>
#include <stdio.h>

#define GPU(call) ((call) ? errx(1, "%s: %s", #call, cnuasGetLastErrorMessage()) : (void)0)

#define COUNT 1000

int main(void)
{
	float a = 2, x[COUNT], y[COUNT];
	int count = COUNT;
	void *gpu_x, *gpu_y;
	cnuasModule_t module;
	cnuasFunction_t saxpy;
	cnuasDim3 threads = { .x = 256 }, blocks = { .x = (COUNT + 255) / 256 };

	for (int i = 0; i < COUNT; i++)
		x[i] = i, y[i] = 1;
	GPU(cnuasMalloc(&gpu_x, sizeof(x)));
	GPU(cnuasMalloc(&gpu_y, sizeof(y)));
	GPU(cnuasMemcpy(gpu_x, x, sizeof(x), cnuasMemcpyHostToDevice));
	GPU(cnuasMemcpy(gpu_y, y, sizeof(y), cnuasMemcpyHostToDevice));

	GPU(cnuasModuleLoad(&module, "saxpy-kernel.cnuasir"));
	GPU(cnuasModuleGetFunction(&saxpy, module, "saxpy"));
	GPU(cnuasLaunchKernel(saxpy, blocks, threads, (void *[]){ &a, &gpu_x, &gpu_y, &count }, 0, NULL));

	/* The copy waits for the kernel, and would return its failure. */
	GPU(cnuasMemcpy(y, gpu_y, sizeof(y), cnuasMemcpyDeviceToHost));
	printf("y[%d] = %g\n", COUNT - 1, y[COUNT - 1]);
	return 0;
}
