// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * The smallest consumer of the kernel's verbs. It holds a protection domain on each RDMA device.
 * docs/kernels.md shows how to build and load it.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/module.h>
#include <rdma/ib_verbs.h>

static struct ib_client hello_client;

static int hello_add(struct ib_device *device)
{
	struct ib_pd *pd = ib_alloc_pd(device, 0);

	if (IS_ERR(pd))
		return PTR_ERR(pd);
	ib_set_client_data(device, &hello_client, pd);
	pr_info("%s has room for %d queue pairs\n", dev_name(&device->dev), device->attrs.max_qp);
	return 0;
}

static void hello_remove(struct ib_device *device, void *pd)
{
	ib_dealloc_pd(pd);
}

static struct ib_client hello_client = {
	.name = KBUILD_MODNAME,
	.add = hello_add,
	.remove = hello_remove,
};

static int __init hello_init(void)
{
	return ib_register_client(&hello_client);
}

static void __exit hello_exit(void)
{
	ib_unregister_client(&hello_client);
}

module_init(hello_init);
module_exit(hello_exit);
MODULE_DESCRIPTION("An example of a consumer of the kernel's verbs");
MODULE_LICENSE("Dual MIT/GPL");
