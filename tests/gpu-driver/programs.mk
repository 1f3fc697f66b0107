# SPDX-License-Identifier: GPL-2.0-only OR MIT
#
# The program that tests cnuasgpu.ko through its ioctls. It has the command line of `verbs`.

GPU_DRIVER_OBJECTS := $(patsubst %.c,$(OUT)/%.o,$(wildcard gpu-driver/*.c))

all: $(OUT)/share/gpu_driver

$(GPU_DRIVER_OBJECTS): CFLAGS += -I../uapi -Wno-missing-field-initializers

$(OUT)/share/gpu_driver: $(GPU_DRIVER_OBJECTS) $(OUT)/verbs/main.o $(filter $(OUT)/verbs/support/%,$(OBJECTS))
	@mkdir -p $(@D)
	$(CC) -o $@ $^ -libverbs -pthread

-include $(GPU_DRIVER_OBJECTS:.o=.d)
