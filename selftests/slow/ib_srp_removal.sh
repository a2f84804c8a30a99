#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Shows, with none of our modules loaded, why the selftests give SRP disks no I/O
# scheduler. It kills a debug guest unless ib_srp has patches/ib_srp/. Not part of
# `make test`.
#
#   CMX_SCHEDULER=none  passes without the patch
. "$(dirname "$0")/../lib/core.sh"
. "$(dirname "$0")/../lib/net.sh"
. "$(dirname "$0")/../lib/srp.sh"

logout_after_failed_io() {
	CMX_TARGET=ib_srpt srp_rig rxe 4
	not module_loaded rdma_cmx
	backstore_slow slow 4 1000
	lun_add 1
	srp_connect
	srp_disk 1
	put "/sys/block/${DISK##*/}/queue/scheduler" "${CMX_SCHEDULER:-mq-deadline}"
	put "/sys/class/srp_remote_ports/port-$SRP_HOST:1/fast_io_fail_tmo" 0
	load_start "$DISK" --iodepth=16 --continue_on_error=all
	put "$TPG/enable" 0
	wait_for 60 klog_has 'fast_io_fail_tmo expired'
	stop "$LOAD" KILL
	srp_logout
}

run_tests logout_after_failed_io
