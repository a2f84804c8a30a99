# SPDX-License-Identifier: GPL-2.0
#
# Builds what the selftests need into $(BUILD_DIR)/selftests:
#   progs/NAME.c, or progs/NAME/*.c   a program
#   modules/NAME.c                    a kernel module

ifneq ($(wildcard ../lib.mk),)
# In a kernel tree, where kselftest runs and installs the tests.
TEST_PROGS ?= $(wildcard *.sh)
TEST_FILES := lib ABI cmxctl differential packaging
TEST_GEN_FILES := build
include ../lib.mk

KDIR ?= $(or $(O),$(abspath $(top_srcdir)))
BUILD_DIR := $(OUTPUT)/build
$(BUILD_DIR): helpers ;
endif

KDIR ?= /lib/modules/$(shell uname -r)/build
BUILD_DIR ?= $(abspath ../build/modules)
out := $(BUILD_DIR)/selftests

ifdef CROSS_COMPILE
CC := $(CROSS_COMPILE)gcc $(if $(SYSROOT),--sysroot=$(SYSROOT))
endif
CFLAGS += -O2 -g -Wall -Wextra -Werror -D_GNU_SOURCE= -pthread
LDLIBS += -lrdmacm -libverbs

progs := $(basename $(wildcard progs/*.c)) $(patsubst %/,%,$(sort $(dir $(wildcard progs/*/*.c))))

.PHONY: helpers modules
helpers: $(addprefix $(out)/,$(progs)) $(if $(wildcard modules/*.c),modules)

modules:
	$(MAKE) -C $(KDIR) M=$(CURDIR)/modules MO=$(out)/modules \
		KBUILD_EXTRA_SYMBOLS=$(wildcard $(BUILD_DIR)/Module.symvers) modules

.SECONDEXPANSION:
$(out)/progs/%: $$(wildcard progs/$$*.c progs/$$*/*.[ch] progs/*.h)
	mkdir -p $(@D)
	$(CC) $(CFLAGS) $(filter %.c,$^) $(LDLIBS) -o $@
