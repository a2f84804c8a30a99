// SPDX-License-Identifier: GPL-2.0

//! What a driver asks LIO to do.

use kernel::prelude::*;
use support::pages::Lent;

/// Which way a command's data goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DataDirection {
    /// To the initiator.
    In,
    /// To the target.
    Out,
}

/// A command's place in the task set.
///
/// ORDERED is left to the driver. LIO goes on counting a command that was aborted in the backend as
/// running, so an ordered one would wait for it forever, and the whole device behind that.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Attribute {
    /// In any order.
    Simple = sys::TCM_SIMPLE_TAG,
    /// Before all others.
    HeadOfQueue = sys::TCM_HEAD_TAG,
    /// During an auto contingent allegiance.
    Aca = sys::TCM_ACA_TAG,
}

/// A task-management function. LIO carries out only the first two.
#[derive(Clone, Copy)]
pub enum Function {
    /// Ends this session's command with this tag.
    AbortTask(u64),
    /// Ends all commands of the logical unit, and resets it.
    LunReset,
    /// Ends this session's commands.
    AbortTaskSet,
    /// Ends all commands.
    ClearTaskSet,
    /// Clears an auto contingent allegiance.
    ClearAca,
    /// Any other.
    Unknown,
}

/// What a [`Submission`] asks for.
pub enum Operation<'a> {
    /// A SCSI command.
    Scsi {
        /// Its place in the task set.
        attribute: Attribute,
        /// The CDB, padded to at least 16 bytes.
        cdb: &'a [u8],
        /// The buffer, which for [`DataDirection::Out`] holds the data already.
        data: Option<(DataDirection, Lent<'a>)>,
    },
    /// A task-management function.
    Manage(Function),
}

/// What LIO is asked to do.
pub struct Submission<'a> {
    /// The name by which it can be aborted.
    pub tag: u64,
    /// The logical unit.
    pub lun: u64,
    /// What to do.
    pub operation: Operation<'a>,
}

/// The driver's part of a [`Command`](crate::Command).
pub trait Payload: Send + 'static {
    /// The task to submit. What it borrows stays borrowed until the command comes back.
    fn submission(&mut self) -> Result<Submission<'_>>;
}
