// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Asks the subnet administrator for a path while an InfiniBand device is being removed, which is
 * when IPoIB leaves its groups. The parameter `refusal` then shows the query's error, or 0 if the
 * query was sent.
 */
#include <linux/module.h>
#include <rdma/ib_sa.h>

#define PORT 1

static int refusal = 1;
module_param(refusal, int, 0444);

static void on_answer(int status, struct sa_path_rec *paths, unsigned int count, void *context)
{
}

static int add_device(struct ib_device *device)
{
	return rdma_cap_ib_sa(device, PORT) ? 0 : -EOPNOTSUPP;
}

static void remove_device(struct ib_device *device, void *data)
{
	struct sa_path_rec path = { .rec_type = SA_PATH_REC_TYPE_IB };
	struct ib_sa_client asker;
	struct ib_sa_query *query;
	int id;

	ib_sa_register_client(&asker);
	id = ib_sa_path_rec_get(&asker, device, PORT, &path, 0, 1000, GFP_KERNEL, on_answer, NULL,
				&query);
	refusal = min(id, 0);
	ib_sa_unregister_client(&asker);
}

static struct ib_client client = {
	.name = KBUILD_MODNAME,
	.add = add_device,
	.remove = remove_device,
};
module_driver(client, ib_register_client, ib_unregister_client);

MODULE_DESCRIPTION("A test of CnuasNIC's removal");
MODULE_LICENSE("Dual MIT/GPL");
