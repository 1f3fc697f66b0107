# SPDX-License-Identifier: GPL-2.0-only OR MIT

obj-m := cnuas_net/ cnuas_ib/
