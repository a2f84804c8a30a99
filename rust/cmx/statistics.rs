// SPDX-License-Identifier: GPL-2.0

//! The counters: `/sys/module/rdma_cmx/statistics/`.

use core::fmt::Write;
use hooks::record;
use kernel::{prelude::*, sync::Arc};
use logic::record::Side;
use support::sysfs::{Directory, File};

macro_rules! counter {
    ($name:literal, $counter:path) => {
        File::new($name, |(), out| writeln!(out, "{}", $counter.get()))
    };
}

static FILES: [File<()>; 14] = [
    counter!(c"requests_tuned", hooks::stats::REQUESTS_TUNED),
    counter!(c"queue_pairs_tuned", hooks::stats::QUEUE_PAIRS_TUNED),
    counter!(c"messages_paced", hooks::stats::MESSAGES_PACED),
    counter!(c"messages_held", hooks::stats::MESSAGES_HELD),
    counter!(c"record_entries", hooks::stats::RECORD_ENTRIES),
    counter!(c"record_missed", hooks::stats::RECORD_MISSED),
    counter!(c"backlog_depth", rdma::stats::BACKLOG_DEPTH),
    counter!(c"backlog_overflows", rdma::stats::BACKLOG_OVERFLOWS),
    counter!(c"disconnects_waiting", rdma::stats::DISCONNECTS_WAITING),
    counter!(c"disconnects_timed_out", rdma::stats::DISCONNECTS_TIMED_OUT),
    counter!(c"queue_pairs_shrunk", rdma::stats::QUEUE_PAIRS_SHRUNK),
    counter!(c"read_depths_lowered", rdma::stats::READ_DEPTHS_LOWERED),
    File::new(c"connects", |(), out| {
        write!(out, "{}", record::tally(None, Side::Connect))
    }),
    File::new(c"accepts", |(), out| {
        write!(out, "{}", record::tally(None, Side::Accept))
    }),
];

pub(crate) fn register(module: &'static ThisModule) -> Result<Directory> {
    Directory::new(module, c"statistics", Arc::new((), GFP_KERNEL)?, &FILES)
}
