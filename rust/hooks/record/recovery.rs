// SPDX-License-Identifier: GPL-2.0

//! The error recoveries of NVMe-oF and `ib_srp` that are under way.
//!
//! Their own timers for a command or a keep-alive can run out before the retries of the QP.

use super::program::Program;
use crate::symbol;
use kernel::{alloc::flags::__GFP_NOWARN, prelude::*, rbtree::RBTree};
use logic::record::{Attempt, Recovery, RecoveryTrigger};

/// How many recoveries are looked at each time that the table's lock is taken.
const SWEEP_BATCH: usize = 32;

/// The address of a controller's work item or of a SCSI host's task, which is never followed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub(super) struct RecoveryKey(usize);

/// A kernel program that closes all queues of a controller or a session after an error.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RecoveringProgram {
    NvmeHost,
    NvmeTarget,
    SrpInitiator,
}

impl RecoveringProgram {
    pub(super) fn of(program: &Program) -> Option<Self> {
        match (program.pid == 0).then(|| program.name())? {
            b"nvme_rdma" | b"nvme_rdma_cm_handler" => Some(Self::NvmeHost),
            b"nvmet_rdma" | b"nvmet_rdma_cm_handler" => Some(Self::NvmeTarget),
            b"ib_srp" | b"srp_rdma_cm_handler" => Some(Self::SrpInitiator),
            _ => None,
        }
    }

    /// The recovery that this task is running for it, if any.
    #[cold]
    pub(super) fn current_recovery(self) -> Option<RecoveryKey> {
        let functions: &[&[u8]] = match self {
            // `nvme_rdma_timeout` closes the queue by itself unless the controller is live.
            Self::NvmeHost => &[b"nvme_rdma_error_recovery_work", b"blk_mq_timeout_work"],
            Self::NvmeTarget => &[b"nvmet_fatal_error_handler"],
            Self::SrpInitiator => {
                let is_handler = Program::current().name().starts_with(b"scsi_eh_");
                return is_handler.then(|| RecoveryKey(current!().as_ptr().addr()));
            }
        };
        // SAFETY: Both may be called in any context.
        let (work, function) = unsafe { (sys::current_work(), sys::current_work_function()) };
        symbol::look_up(function, |name, _| functions.contains(&name))
            .then_some(RecoveryKey(work.addr()))
    }
}

#[derive(Default)]
pub(super) struct Recoveries {
    runs: RBTree<RecoveryKey, Recovery>,
    /// The latest [`Attempt::interrupted_us`] of any [`RecoveringProgram`].
    interrupted_us: Option<u64>,
}

impl Recoveries {
    pub(super) fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub(super) fn note_interruption(&mut self, at_us: u64) {
        self.interrupted_us = self.interrupted_us.max(Some(at_us));
    }

    /// Notes that the recovery `key` closes `queue`.
    pub(super) fn close(&mut self, key: RecoveryKey, queue: &Attempt, now_us: u64) {
        if let Some(run) = self.runs.get_mut(&key).filter(|run| run.covers(queue)) {
            return run.close(queue, now_us);
        }
        self.runs.remove(&key);
        let mut run = Recovery::begin(now_us, self.interrupted_us);
        run.close(queue, now_us);
        // Without memory it counts as a timeout.
        let _ = (self.runs).try_create_and_insert(key, run, GFP_ATOMIC | __GFP_NOWARN);
    }

    /// See [`Recovery::trigger`].
    pub(super) fn trigger(
        &self,
        key: RecoveryKey,
        closed_us: u64,
        now_us: u64,
    ) -> Option<RecoveryTrigger> {
        match self.runs.get(&key) {
            Some(run) => run.trigger(closed_us, now_us),
            None => Some(RecoveryTrigger::Timeout),
        }
    }

    /// Forgets some that are over, from the key `first`. Returns where to go on.
    pub(super) fn forget_batch(&mut self, first: RecoveryKey, now_us: u64) -> Option<RecoveryKey> {
        let mut cursor = self.runs.cursor_lower_bound_mut(&first)?;
        for _ in 0..SWEEP_BATCH {
            if cursor.current().1.is_over(now_us) {
                let key = *cursor.current().0;
                self.runs.remove(&key);
                return Some(key);
            }
            cursor = cursor.move_next()?;
        }
        Some(*cursor.current().0)
    }
}
