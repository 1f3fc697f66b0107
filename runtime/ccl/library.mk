# SPDX-License-Identifier: GPL-2.0-only OR MIT

$(BUILT)/libcnuasccl.so: private NEEDS := dev rt peermem
$(BUILT)/libcnuasccl.so: private SYSTEM_LIBRARIES := -libverbs
