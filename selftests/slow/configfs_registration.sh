#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Shows, with none of our modules loaded, that a failed Rust configfs registration oopses.
# It kills the guest unless the kernel has patches/configfs/. Not part of `make test`.
#
# BUILD_DIR must hold the kernel's rust_configfs sample as first.ko and as second.ko.
# `patches/check configfs` builds them.
. "$(dirname "$0")/../lib/core.sh"

MESSAGE=/sys/kernel/config/rust_configfs/message

taken_name_is_refused() {
	not module_loaded rdma_cmx
	find_module second || skip "there is no second.ko in $BUILD_DIR"
	load_module first
	# The loader turns EEXIST into EBUSY.
	assert_match "$(insert_module second 2>&1 || true)" 'resource busy'
	file_is "$MESSAGE" 'Hello World'

	unload_module first
	not test -e "$MESSAGE"
	load_module second
	file_is "$MESSAGE" 'Hello World'
}

run_tests taken_name_is_refused
