# SPDX-License-Identifier: GPL-2.0
#
# The front end. The kernel's build system reads Kbuild, not this file.

KDIR ?= /lib/modules/$(shell uname -r)/build
BUILD_DIR ?= build/modules

build := $(abspath $(BUILD_DIR))
kbuild = $(MAKE) -C $(KDIR) M=$(CURDIR) MO=$(build)

.PHONY: modules modules_install selftests htmldocs clean demo test test-debug bench lint

modules:
	+$(if $(wildcard Kbuild),$(kbuild) modules)

modules_install:
	+$(kbuild) modules_install

selftests: modules
	$(MAKE) -C selftests KDIR=$(abspath $(KDIR)) BUILD_DIR=$(build)

htmldocs:
	sphinx-build -q -W --keep-going -d build/doctrees Documentation build/html

clean:
	rm -rf build

# These bring their own toolchain and kernel, and load modules only in guests.
demo:
	@tools/vm run tools/demo.sh

test:
	@tools/vm test

bench:
	@tools/vm enter python3 -m tools.bench guests $(BENCH)

lint:
	@tools/vm lint
