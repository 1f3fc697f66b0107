# SPDX-License-Identifier: GPL-2.0-only OR MIT

# CNUAS_GPU=n leaves out the GPU's driver.
CNUAS_GPU ?= m

obj-m := cnuas_net/ cnuas_ib/
obj-$(CNUAS_GPU) += cnuasgpu/
