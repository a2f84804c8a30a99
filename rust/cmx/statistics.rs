// SPDX-License-Identifier: GPL-2.0

//! The counters: `/sys/module/rdma_cmx/statistics/`.

use core::fmt::Write;
use hooks::record;
use kernel::{prelude::*, sync::Arc};
use logic::record::Side;
use support::{
    files,
    sysfs::{Directory, File},
};

static FILES: &[File<()>] = files! {
    requests_tuned: |()| hooks::stats::REQUESTS_TUNED.get(),
    queue_pairs_tuned: |()| hooks::stats::QUEUE_PAIRS_TUNED.get(),
    messages_paced: |()| hooks::stats::MESSAGES_PACED.get(),
    messages_held: |()| hooks::stats::MESSAGES_HELD.get(),
    record_entries: |()| hooks::stats::RECORD_ENTRIES.get(),
    record_missed: |()| hooks::stats::RECORD_MISSED.get(),
    backlog_depth: |()| rdma::stats::BACKLOG_DEPTH.get(),
    backlog_overflows: |()| rdma::stats::BACKLOG_OVERFLOWS.get(),
    disconnects_waiting: |()| rdma::stats::DISCONNECTS_WAITING.get(),
    disconnects_timed_out: |()| rdma::stats::DISCONNECTS_TIMED_OUT.get(),
    queue_pairs_shrunk: |()| rdma::stats::QUEUE_PAIRS_SHRUNK.get(),
    read_depths_lowered: |()| rdma::stats::READ_DEPTHS_LOWERED.get(),
    connects: |(), out| write!(out, "{}", record::tally(None, Side::Connect)),
    accepts: |(), out| write!(out, "{}", record::tally(None, Side::Accept)),
};

pub(crate) fn register(module: &'static ThisModule) -> Result<Directory> {
    Directory::new(module, c"statistics", Arc::new((), GFP_KERNEL)?, FILES)
}
