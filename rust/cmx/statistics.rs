// SPDX-License-Identifier: GPL-2.0

//! The counters: `/sys/module/rdma_cmx/statistics/`.

use core::fmt::Write;
use kernel::{prelude::*, sync::Arc};
use rdma::stats;
use support::sysfs::{Directory, File};

macro_rules! counter {
    ($name:literal, $counter:ident) => {
        File::new($name, |(), out| writeln!(out, "{}", stats::$counter.get()))
    };
}

static FILES: [File<()>; 7] = [
    counter!(c"requests_tuned", REQUESTS_TUNED),
    counter!(c"backlog_depth", BACKLOG_DEPTH),
    counter!(c"backlog_overflows", BACKLOG_OVERFLOWS),
    counter!(c"disconnects_waiting", DISCONNECTS_WAITING),
    counter!(c"disconnects_timed_out", DISCONNECTS_TIMED_OUT),
    counter!(c"queue_pairs_shrunk", QUEUE_PAIRS_SHRUNK),
    counter!(c"read_depths_lowered", READ_DEPTHS_LOWERED),
];

pub(crate) fn register(module: &'static ThisModule) -> Result<Directory> {
    Directory::new(module, c"statistics", Arc::new((), GFP_KERNEL)?, &FILES)
}
