// SPDX-License-Identifier: GPL-2.0

//! SCSI commands and task management, on their way through LIO.

use crate::guards::{self, Withheld};
use core::{
    ops::{Deref, DerefMut},
    ptr::NonNull,
};
use kernel::{error::to_result, prelude::*, types::Opaque};
use support::{
    fifo::{self, Inbox, Item, Node},
    pages::Lent,
    work::Waker,
};

const SENSE_LEN: usize = sys::TRANSPORT_SENSE_BUFFER as usize;

/// The longest CDB whose length follows from its opcode.
pub(crate) const FIXED_CDB_LEN: usize = 16;
pub(crate) const VARIABLE_LENGTH: u8 = 0x7f;

/// Which way a command's data goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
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

/// What a [`Task`] asks for.
pub enum Operation<'a> {
    /// A SCSI command.
    Scsi {
        /// Its place in the task set.
        attribute: Attribute,
        /// The CDB, padded to at least 16 bytes.
        cdb: &'a [u8],
        /// The buffer, which for [`Direction::Out`] holds the data already.
        data: Option<(Direction, Lent<'a>)>,
    },
    /// A task-management function.
    Manage(Function),
}

/// What LIO is asked to do.
pub struct Task<'a> {
    /// The name by which it can be aborted.
    pub tag: u64,
    /// The logical unit.
    pub lun: u64,
    /// What to do.
    pub operation: Operation<'a>,
}

/// The driver's part of a [`Command`].
pub trait Payload: Send + 'static {
    /// The task to submit. What it borrows stays borrowed until the command comes back.
    fn task(&mut self) -> Result<Task<'_>>;
}

/// How the data that a command moved differs from its buffer's size.
#[derive(Clone, Copy)]
pub enum Residual {
    /// It does not.
    None,
    /// This many bytes fewer.
    Under(u32),
    /// This many bytes did not fit.
    Over(u32),
}

/// The result of a task-management function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Managed {
    /// It is done.
    Complete,
    /// LIO does not know the function.
    Rejected,
    /// No such task or logical unit, or LIO does not carry the function out.
    Failed,
}

/// What became of a command.
pub enum Outcome<'a> {
    /// It ran.
    Done {
        /// The SCSI status.
        status: u8,
        /// The sense data, perhaps empty.
        sense: &'a [u8],
        /// The data that was not moved.
        residual: Residual,
        /// How many bytes of the buffer go to the initiator. The rest must not.
        data_in: u32,
    },
    /// A task-management function ran.
    Managed(Managed),
    /// It was aborted, and gets no response.
    Aborted,
    /// LIO never saw it: `ENOMEM`, or another error if it was not valid.
    Refused(Error),
}

/// The last word that LIO had for the fabric.
#[derive(Clone, Copy)]
enum Verdict {
    Aborted,
    Status,
    DataAndStatus,
    Managed(Managed),
    Refused(Error),
}

/// The driver's note on a command that is about to enter a backstore.
#[derive(Clone, Copy)]
pub struct Stay {
    /// Its own number for that backstore.
    pub backstore: usize,
    /// The time.
    pub since_ns: u64,
}

/// Where a session's commands come back.
pub(crate) struct Mailbox<T> {
    pub(crate) finished: Inbox<Command<T>>,
    pub(crate) waker: Waker,
}

/// The part of a command that is cleared for each use. LIO writes sense data only with its length.
#[repr(C)]
pub(crate) struct Raw {
    pub(crate) se_cmd: sys::se_cmd,
    pub(crate) withheld: Withheld,
    sense: [u8; SENSE_LEN],
}

/// A reusable command, which derefs to the driver's payload.
///
/// # Invariants
///
/// While LIO has the command, `mailbox` is valid and only the callbacks below touch it. Otherwise
/// `raw` is initialised and unused.
#[repr(C)]
pub struct Command<T> {
    // First, so that LIO's pointer is a pointer to the command, and to its node.
    raw: Opaque<Raw>,
    verdict: Verdict,
    pub(crate) stay: Option<Stay>,
    mailbox: *const Mailbox<T>,
    payload: T,
}

// SAFETY: The pointers in a command that safe code holds are never followed.
unsafe impl<T: Send> Send for Command<T> {}

impl<T> Deref for Command<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.payload
    }
}

impl<T> DerefMut for Command<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.payload
    }
}

impl<T: Payload> Command<T> {
    /// Allocates a command.
    pub fn new(payload: T) -> Result<Item<Self>> {
        fifo::item(Self {
            raw: Opaque::zeroed(),
            verdict: Verdict::Aborted,
            stay: None,
            mailbox: core::ptr::null(),
            payload,
        })
    }

    /// The note that it was given when it was last prepared.
    #[inline(always)]
    pub fn stay(&self) -> Option<Stay> {
        self.stay
    }

    /// What became of the command when it was last submitted.
    #[inline(always)]
    pub fn outcome(&self) -> Outcome<'_> {
        // SAFETY: By the invariants, since safe code cannot reach a command that LIO has.
        let Raw { se_cmd, sense, .. } = unsafe { &*self.raw.get() };
        let data_in = match self.verdict {
            Verdict::DataAndStatus => se_cmd.data_length,
            Verdict::Status => 0,
            Verdict::Aborted => return Outcome::Aborted,
            Verdict::Managed(result) => return Outcome::Managed(result),
            Verdict::Refused(error) => return Outcome::Refused(error),
        };
        Outcome::Done {
            status: se_cmd.scsi_status,
            sense: sense
                .get(..se_cmd.scsi_sense_length.into())
                .unwrap_or(sense),
            residual: match se_cmd.se_cmd_flags {
                flags if flags & sys::SCF_UNDERFLOW_BIT != 0 => {
                    Residual::Under(se_cmd.residual_count)
                }
                flags if flags & sys::SCF_OVERFLOW_BIT != 0 => {
                    Residual::Over(se_cmd.residual_count)
                }
                _ => Residual::None,
            },
            data_in,
        }
    }

    /// Hands the command to LIO. It comes back through `mailbox`, even if LIO refuses it.
    ///
    /// A SCSI command that LIO accepts is returned, since it has yet to be submitted.
    ///
    /// # Safety
    ///
    /// `session` must be a running session of a fabric that uses the callbacks below for `T`.
    /// `mailbox` must outlive its commands, and must not be emptied during this call.
    #[inline]
    pub(crate) unsafe fn prepare(
        item: Item<Self>,
        session: *mut sys::se_session,
        mailbox: &Mailbox<T>,
    ) -> Option<NonNull<Node<Self>>> {
        let this = KBox::into_raw(item).cast::<Self>();
        // SAFETY: The command is ours until LIO takes it. LIO uses the task's buffer only until
        // the release, and nothing else reaches the payload before that.
        unsafe {
            let raw = Opaque::cast_into(&raw const (*this).raw);
            if (*raw).se_cmd.scsi_sense_length != 0 {
                (*raw).sense = [0; SENSE_LEN];
            }
            (&raw mut (*raw).se_cmd).write_bytes(0, 1);
            (*this).verdict = Verdict::Aborted;
            (*this).stay = None;
            (*this).mailbox = mailbox;
            let started = (*this)
                .payload
                .task()
                .and_then(|task| start(raw, session, task));
            if let Err(error) = started {
                (*this).verdict = Verdict::Refused(error);
                Self::release_cmd(raw.cast());
            }
            NonNull::new(this.cast()).filter(|_| started == Ok(Progress::Prepared))
        }
    }

    /// # Safety
    ///
    /// `se_cmd` must be a `Command<T>` that LIO has, and LIO must be calling about it.
    #[inline]
    unsafe fn decide(se_cmd: *mut sys::se_cmd, verdict: Verdict) -> c_int {
        // SAFETY: By the caller's promise. LIO's calls about one command do not overlap.
        unsafe { (*se_cmd.cast::<Self>()).verdict = verdict };
        0
    }

    /// # Safety
    ///
    /// Only as this operation of a fabric whose commands are `Command<T>`.
    pub(crate) unsafe extern "C" fn queue_data_in(se_cmd: *mut sys::se_cmd) -> c_int {
        // SAFETY: By the caller's promise.
        unsafe { Self::decide(se_cmd, Verdict::DataAndStatus) }
    }

    /// # Safety
    ///
    /// As for [`Self::queue_data_in`].
    pub(crate) unsafe extern "C" fn queue_status(se_cmd: *mut sys::se_cmd) -> c_int {
        // SAFETY: By the caller's promise.
        unsafe { Self::decide(se_cmd, Verdict::Status) }
    }

    /// # Safety
    ///
    /// As for [`Self::queue_data_in`].
    pub(crate) unsafe extern "C" fn queue_tm_rsp(se_cmd: *mut sys::se_cmd) {
        // SAFETY: By the caller's promise. The request lives until the release.
        unsafe {
            let result = match u32::from((*(*se_cmd).se_tmr_req).response) {
                sys::TMR_FUNCTION_COMPLETE => Managed::Complete,
                sys::TMR_FUNCTION_REJECTED => Managed::Rejected,
                _ => Managed::Failed,
            };
            Self::decide(se_cmd, Verdict::Managed(result));
        }
    }

    /// Runs in any context, interrupts included.
    ///
    /// # Safety
    ///
    /// As for [`Self::queue_data_in`]. The caller gives the command up.
    pub(crate) unsafe extern "C" fn release_cmd(se_cmd: *mut sys::se_cmd) {
        // SAFETY: `prepare` made the pointer from a boxed node. The session waits for this call to
        // return before it frees the mailbox.
        let (item, mailbox) = unsafe {
            let item = KBox::from_raw(se_cmd.cast::<Node<Self>>());
            let mailbox = &*item.mailbox;
            (item, mailbox)
        };
        mailbox.finished.push(item);
        mailbox.waker.wake();
    }
}

/// The data is there already.
///
/// # Safety
///
/// Only as this operation of a fabric.
pub(crate) unsafe extern "C" fn write_pending(se_cmd: *mut sys::se_cmd) -> c_int {
    // SAFETY: LIO waits for this call, and is in a context that may sleep.
    unsafe { sys::target_execute_cmd(se_cmd) };
    0
}

/// A command starts out as aborted, so there is nothing to note.
pub(crate) extern "C" fn aborted_task(_se_cmd: *mut sys::se_cmd) {}

/// How far a task has got.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    /// LIO has found its logical unit, and does nothing more until it is submitted.
    Prepared,
    /// LIO will release it, or has already.
    Running,
}

/// Takes `task` as far as is possible without entering a backstore.
///
/// # Safety
///
/// `raw` must be cleared and `session` running. Both, and the task's buffer, must stay valid until
/// the release.
#[inline(always)]
unsafe fn start(raw: *mut Raw, session: *mut sys::se_session, task: Task<'_>) -> Result<Progress> {
    // SAFETY: By the caller's promise.
    let (se_cmd, sense) = unsafe {
        (*raw).se_cmd.tag = task.tag;
        (&raw mut (*raw).se_cmd, (&raw mut (*raw).sense).cast())
    };
    let (attribute, cdb, mut data) = match task.operation {
        Operation::Scsi {
            attribute,
            cdb,
            data,
        } => (attribute, cdb, data),
        Operation::Manage(function) => {
            // SAFETY: By the caller's promise.
            unsafe { manage(se_cmd, session, task.lun, function) }?;
            return Ok(Progress::Running);
        }
    };
    // LIO copies as many bytes as the CDB claims to have.
    let head: &[u8; FIXED_CDB_LEN] = cdb.first_chunk().ok_or(EINVAL)?;
    if head[0] == VARIABLE_LENGTH && cdb.len() < usize::from(head[7]) + 8 {
        return Err(EINVAL);
    }
    let (direction, len, (list, count)) = match &mut data {
        None if guards::always_writes(head) => (sys::DMA_TO_DEVICE, 0, (core::ptr::null_mut(), 0)),
        None => (sys::DMA_NONE, 0, (core::ptr::null_mut(), 0)),
        Some((Direction::In, _)) if guards::always_writes(head) => return Err(EINVAL),
        Some((Direction::In, lent)) => (
            sys::DMA_FROM_DEVICE,
            lent.size(),
            lent.scatterlist(u32::MAX),
        ),
        Some((Direction::Out, lent)) => {
            (sys::DMA_TO_DEVICE, lent.size(), lent.scatterlist(u32::MAX))
        }
    };
    // SAFETY: The command is cleared, and the CDB is as long as LIO takes it to be. Without
    // `TARGET_SCF_ACK_KREF` the only reference is LIO's, so the command is not touched once a
    // failed preparation may have dropped that.
    unsafe {
        let (attribute, direction) = (attribute as c_int, direction as c_int);
        let lun = task.lun;
        let status =
            sys::target_init_cmd(se_cmd, session, sense, lun, len, attribute, direction, 0);
        if status < 0 {
            return Err(Error::from_errno(status));
        }
        let (cdb, none) = (cdb.as_ptr().cast_mut(), core::ptr::null_mut());
        if sys::target_submit_prep(se_cmd, cdb, list, count, none, 0, none, 0, sys::GFP_KERNEL) != 0
        {
            return Ok(Progress::Running);
        }
        if guards::overruns(&*se_cmd, len) {
            sys::transport_generic_request_failure(se_cmd, sys::TCM_INVALID_FIELD_IN_COMMAND_IU);
            return Ok(Progress::Running);
        }
        guards::skip_empty_protection(&mut *se_cmd);
        guards::await_flush(&mut *se_cmd, head[0]);
        guards::withhold_completion(&mut *raw);
        if let Some((direction, lent)) = &mut data {
            guards::fit_buffer(&mut *se_cmd, head[0], *direction, lent);
        }
    }
    Ok(Progress::Prepared)
}

/// # Safety
///
/// As for [`start`].
unsafe fn manage(
    se_cmd: *mut sys::se_cmd,
    session: *mut sys::se_session,
    lun: u64,
    function: Function,
) -> Result {
    let (code, tag) = match function {
        Function::AbortTask(tag) => (sys::TMR_ABORT_TASK, tag),
        Function::LunReset => (sys::TMR_LUN_RESET, 0),
        Function::AbortTaskSet => (sys::TMR_ABORT_TASK_SET, 0),
        Function::ClearTaskSet => (sys::TMR_CLEAR_TASK_SET, 0),
        Function::ClearAca => (sys::TMR_CLEAR_ACA, 0),
        Function::Unknown => (sys::TMR_UNKNOWN, 0),
    };
    let (sense, private) = (core::ptr::null_mut(), core::ptr::null_mut());
    // SAFETY: By the caller's promise. On an error, LIO has freed what it allocated.
    to_result(unsafe {
        sys::target_submit_tmr(
            se_cmd,
            session,
            sense,
            lun,
            private,
            code as u8,
            sys::GFP_KERNEL,
            tag,
            0,
        )
    })
}
