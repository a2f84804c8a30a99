# SPDX-License-Identifier: GPL-2.0
#
# Builds what the selftests need into $(BUILD_DIR)/selftests:
#   progs/NAME.c, or progs/NAME/*.c   a program
#   modules/NAME.c                    a kernel module

KDIR ?= /lib/modules/$(shell uname -r)/build
BUILD_DIR ?= $(abspath ../build/modules)
out := $(BUILD_DIR)/selftests

CFLAGS += -O2 -g -Wall -Wextra -Werror -D_GNU_SOURCE -pthread
LDLIBS += -lrdmacm -libverbs

progs := $(basename $(wildcard progs/*.c)) $(patsubst %/,%,$(sort $(dir $(wildcard progs/*/*.c))))

.PHONY: all modules
all: $(addprefix $(out)/,$(progs)) $(if $(wildcard modules/*.c),modules)

modules:
	$(MAKE) -C $(KDIR) M=$(CURDIR)/modules MO=$(out)/modules \
		KBUILD_EXTRA_SYMBOLS=$(wildcard $(BUILD_DIR)/Module.symvers) modules

.SECONDEXPANSION:
$(out)/progs/%: $$(wildcard progs/$$*.c progs/$$*/*.[ch] progs/*.h)
	mkdir -p $(@D)
	$(CC) $(CFLAGS) $(filter %.c,$^) $(LDLIBS) -o $@
