// SPDX-License-Identifier: GPL-2.0

//! An `se_cmd` from `target_init_cmd()` or `target_submit_tmr()` to `release_cmd`.

use crate::{
    guards,
    raw::{RawCommand, SENSE_LEN},
    submission::{Payload, SubmissionKind},
};
use core::{
    ops::{Deref, DerefMut},
    ptr::NonNull,
};
use kernel::{error::to_result, prelude::*, types::Opaque};
use logic::scsi::{
    self, CommandResult, DataDirection, Outcome, Residual, TaskAttribute, Tmf, TmfResponse,
    FIXED_CDB_LEN, VARIABLE_LENGTH,
};
use support::{
    fifo::{self, Inbox, Item, Node},
    pages::Lent,
    work::Waker,
};

/// Which `queue_*` callback LIO has made for the command, or why it made none.
#[derive(Clone, Copy)]
enum Disposition {
    Aborted,
    Withdrawn,
    Status,
    DataAndStatus,
    Tmf(TmfResponse),
    Refused(Error),
}

/// Where `release_cmd` puts a session's finished commands.
pub(crate) struct Mailbox<T> {
    pub(crate) finished: Inbox<Command<T>>,
    pub(crate) waker: Waker,
}

impl<T> Mailbox<T> {
    #[inline]
    fn deliver(&self, command: Item<Command<T>>) {
        self.finished.push(command);
        self.waker.wake();
    }

    /// Delivers a command that LIO has not seen.
    pub(crate) fn withdraw(&self, mut command: Item<Command<T>>) {
        command.disposition = Disposition::Withdrawn;
        self.deliver(command);
    }
}

/// A reusable command, which derefs to the driver's payload.
///
/// # Invariants
///
/// While LIO has the command, only the callbacks below touch it, and `mailbox` is valid or, during
/// `prepare`, null. Otherwise `raw` is initialised and unused.
#[repr(C)]
pub struct Command<T> {
    // First, so that LIO's pointer is a pointer to the command, and to its node.
    raw: Opaque<RawCommand>,
    disposition: Disposition,
    mailbox: *const Mailbox<T>,
    payload: T,
}

// SAFETY: By the invariants, `raw` is unused while safe code holds the command, and `prepare`
// overwrites `mailbox` before anything follows it.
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

impl<T> Command<T> {
    /// # Safety
    ///
    /// `this` must be a prepared command that the caller owns.
    pub(crate) unsafe fn mark_withdrawn(this: *mut Self) {
        // SAFETY: The caller owns `this`, and LIO touches only `raw`.
        unsafe { (*this).disposition = Disposition::Withdrawn };
    }
}

impl<T: Payload> Command<T> {
    /// Allocates a command.
    pub fn new(payload: T) -> Result<Item<Self>> {
        // INVARIANT: `raw` is zeroed, and LIO does not have it.
        fifo::item(Self {
            raw: Opaque::zeroed(),
            disposition: Disposition::Aborted,
            mailbox: core::ptr::null(),
            payload,
        })
    }

    /// Whether it has `CMD_T_ABORTED`, or failed with LOGICAL UNIT COMMUNICATION FAILURE and no
    /// sense data from the disk. That is how tcmu ends a command after `cmd_time_out`, although its
    /// daemon may still carry it out.
    #[inline]
    pub fn was_cut_short(&self) -> bool {
        // SAFETY: Safe code cannot reach a command that LIO has, so `raw` is initialised and
        // unused.
        let se_cmd = unsafe { &(*self.raw.get()).se_cmd };
        let has_failed = se_cmd.sense_reason == sys::TCM_LOGICAL_UNIT_COMMUNICATION_FAILURE
            && se_cmd.se_cmd_flags & sys::SCF_TRANSPORT_TASK_SENSE == 0;
        (has_failed || se_cmd.transport_state & sys::CMD_T_ABORTED != 0)
            && !matches!(self.disposition, Disposition::Withdrawn)
    }

    /// What became of the command when it was last submitted.
    #[inline]
    pub fn outcome(&self) -> Outcome<'_> {
        // SAFETY: Safe code cannot reach a command that LIO has, so `raw` is initialised and
        // unused.
        let RawCommand { se_cmd, sense, .. } = unsafe { &*self.raw.get() };
        let data_in = match self.disposition {
            Disposition::DataAndStatus => se_cmd.data_length,
            Disposition::Status => 0,
            Disposition::Aborted => return Outcome::Aborted,
            Disposition::Withdrawn => return Outcome::Withdrawn,
            Disposition::Tmf(result) => return Outcome::Tmf(result),
            Disposition::Refused(error) if error == ENOMEM => return Outcome::Busy,
            Disposition::Refused(_) => return Outcome::Invalid,
        };
        Outcome::Done(CommandResult {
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
        })
    }

    /// Hands the command to LIO. It comes back through `mailbox`, even if LIO refuses it.
    ///
    /// A SCSI command that LIO accepts is returned, since it has yet to be submitted.
    ///
    /// # Safety
    ///
    /// `session` must be a running session of a fabric that uses the callbacks below for `T`.
    /// `mailbox` must outlive its commands.
    #[inline(always)]
    pub(crate) unsafe fn prepare(
        item: Item<Self>,
        session: *mut sys::se_session,
        mailbox: &Mailbox<T>,
    ) -> Option<NonNull<Node<Self>>> {
        let this = KBox::into_raw(item).cast::<Self>();
        // SAFETY: `this` is from `KBox::into_raw`, and LIO does not have it yet.
        let raw = unsafe {
            (*this).disposition = Disposition::Aborted;
            (*this).mailbox = core::ptr::null();
            Opaque::cast_into(&raw const (*this).raw)
        };
        // SAFETY: LIO does not have `raw` yet, and any bytes are valid there.
        unsafe {
            if (*raw).se_cmd.scsi_sense_length != 0 {
                (*raw).sense = [0; SENSE_LEN];
            }
            // The stores are volatile so that the compiler does not turn them into a call of
            // `memset()`, which is slower.
            let words = (&raw mut (*raw).se_cmd).cast::<usize>();
            for word in 0..size_of::<sys::se_cmd>() / size_of::<usize>() {
                words.add(word).write_volatile(0);
            }
        }
        // SAFETY: `raw` is cleared. LIO uses the submission's buffer only until the release, and
        // nothing else reaches the payload before that: with `mailbox` null, a release delivers
        // nothing, and task management borrows nothing.
        let started = unsafe {
            (*this).payload.submission().and_then(|task| {
                (*raw).se_cmd.tag = task.tag;
                match task.operation {
                    SubmissionKind::Scsi {
                        attribute,
                        cdb,
                        data,
                    } => start(raw, session, task.lun, attribute, cdb, data),
                    SubmissionKind::Tmf(function) => Ok(PrepareState::Tmf(task.lun, function)),
                }
            })
        };
        // SAFETY: LIO has released the command, has never had it, or waits for us to submit it.
        // INVARIANT: The caller keeps `mailbox` valid for as long as LIO has the command.
        unsafe { (*this).mailbox = mailbox };
        let refusal = match started {
            Ok(PrepareState::Prepared) => return NonNull::new(this.cast()),
            Ok(PrepareState::Released) => None,
            Ok(PrepareState::Tmf(lun, function)) => {
                // SAFETY: `raw` is still cleared. Unless this fails, LIO now has the command.
                Some(unsafe { manage(raw.cast(), session, lun, function) }.err()?)
            }
            Err(error) => Some(error),
        };
        // SAFETY: LIO does not have the command, which came from `KBox::into_raw` above.
        let mut item = unsafe { KBox::from_raw(this.cast::<Node<Self>>()) };
        item.disposition = refusal.map_or(item.disposition, Disposition::Refused);
        mailbox.deliver(item);
        None
    }

    /// # Safety
    ///
    /// `se_cmd` must be a `Command<T>` that LIO has, and LIO must be calling about it.
    #[inline]
    unsafe fn decide(se_cmd: *mut sys::se_cmd, disposition: Disposition) -> c_int {
        // SAFETY: `se_cmd` is at offset 0 of a live `Command<T>`. LIO's callbacks for one command
        // do not overlap, so nothing else accesses `disposition`.
        unsafe { (*se_cmd.cast::<Self>()).disposition = disposition };
        0
    }

    /// # Safety
    ///
    /// Only as this operation of a fabric whose commands are `Command<T>`.
    pub(crate) unsafe extern "C" fn queue_data_in(se_cmd: *mut sys::se_cmd) -> c_int {
        // SAFETY: LIO calls `queue_data_in` with an `se_cmd` that it has, which is a `Command<T>`.
        unsafe { Self::decide(se_cmd, Disposition::DataAndStatus) }
    }

    /// # Safety
    ///
    /// As for [`Self::queue_data_in`].
    pub(crate) unsafe extern "C" fn queue_status(se_cmd: *mut sys::se_cmd) -> c_int {
        // SAFETY: LIO calls `queue_status` with an `se_cmd` that it has, which is a `Command<T>`.
        unsafe { Self::decide(se_cmd, Disposition::Status) }
    }

    /// # Safety
    ///
    /// As for [`Self::queue_data_in`].
    pub(crate) unsafe extern "C" fn queue_tm_rsp(se_cmd: *mut sys::se_cmd) {
        // SAFETY: LIO calls `queue_tm_rsp` with a TMF that it has, which is a `Command<T>`. Its
        // `se_tmr_req` lives until the release.
        unsafe {
            let result = match u32::from((*(*se_cmd).se_tmr_req).response) {
                sys::TMR_FUNCTION_COMPLETE => TmfResponse::Complete,
                sys::TMR_FUNCTION_REJECTED => TmfResponse::NotSupported,
                _ => TmfResponse::Failed,
            };
            Self::decide(se_cmd, Disposition::Tmf(result));
        }
    }

    /// Runs in any context, interrupts included.
    ///
    /// # Safety
    ///
    /// As for [`Self::queue_data_in`]. The caller gives the command up.
    pub(crate) unsafe extern "C" fn release_cmd(se_cmd: *mut sys::se_cmd) {
        // SAFETY: `se_cmd` is a `Command<T>`, whose `mailbox` is null or valid. `Session::drop`
        // waits in `target_wait_for_sess_cmds()` for this call to return before it frees the
        // mailbox.
        if let Some(mailbox) = unsafe { (*se_cmd.cast::<Self>()).mailbox.as_ref() } {
            // SAFETY: `prepare` made the pointer from a boxed node.
            mailbox.deliver(unsafe { KBox::from_raw(se_cmd.cast::<Node<Self>>()) });
        }
    }
}

/// Executes a write at once, because the driver submits it together with its data.
///
/// # Safety
///
/// Only as this operation of a fabric.
pub(crate) unsafe extern "C" fn write_pending(se_cmd: *mut sys::se_cmd) -> c_int {
    // SAFETY: LIO waits for this call, and is in a context that may sleep.
    unsafe { sys::target_execute_cmd(se_cmd) };
    0
}

/// `prepare` sets [`Disposition::Aborted`] from the start, so there is nothing to note.
pub(crate) extern "C" fn aborted_task(_se_cmd: *mut sys::se_cmd) {}

/// How far `prepare` has taken a submission.
enum PrepareState {
    /// LIO has found its logical unit, and does nothing more until it is submitted.
    Prepared,
    /// LIO has answered it, and called `release_cmd`.
    Released,
    /// It is a TMF for this LUN, which `target_submit_tmr()` has yet to see.
    Tmf(u64, Tmf),
}

/// Takes a SCSI command as far as is possible without entering a backstore.
///
/// # Safety
///
/// `raw` must be cleared and `session` running. Both, and the buffer, must stay valid until the
/// release.
#[inline(always)]
unsafe fn start(
    raw: *mut RawCommand,
    session: *mut sys::se_session,
    lun: u64,
    attribute: TaskAttribute,
    cdb: &[u8],
    mut data: Option<(DataDirection, Lent<'_>)>,
) -> Result<PrepareState> {
    // SAFETY: `raw` stays valid until the release, and this only takes its fields' addresses.
    let (se_cmd, sense) = unsafe { (&raw mut (*raw).se_cmd, (&raw mut (*raw).sense).cast()) };
    // LIO copies as many bytes as the CDB claims to have.
    let head: &[u8; FIXED_CDB_LEN] = cdb.first_chunk().ok_or(EINVAL)?;
    if head[0] == VARIABLE_LENGTH && cdb.len() < usize::from(head[7]) + 8 {
        return Err(EINVAL);
    }
    let operation = scsi::Operation::of(head);
    let (direction, len, (list, count)) = match &mut data {
        None if guards::always_writes(operation) => {
            (sys::DMA_TO_DEVICE, 0, (core::ptr::null_mut(), 0))
        }
        None => (sys::DMA_NONE, 0, (core::ptr::null_mut(), 0)),
        Some((DataDirection::In, _)) if guards::always_writes(operation) => return Err(EINVAL),
        Some((DataDirection::In, lent)) => (
            sys::DMA_FROM_DEVICE,
            lent.size(),
            lent.scatterlist(u32::MAX),
        ),
        Some((DataDirection::Out, lent)) => {
            (sys::DMA_TO_DEVICE, lent.size(), lent.scatterlist(u32::MAX))
        }
    };
    let attribute = match attribute {
        TaskAttribute::Simple | TaskAttribute::Ordered => sys::TCM_SIMPLE_TAG as c_int,
        TaskAttribute::HeadOfQueue => sys::TCM_HEAD_TAG as c_int,
        TaskAttribute::Aca => sys::TCM_ACA_TAG as c_int,
    };
    let direction = direction as c_int;
    // SAFETY: The command is cleared, and the session is running.
    to_result(unsafe {
        sys::target_init_cmd(se_cmd, session, sense, lun, len, attribute, direction, 0)
    })?;
    let cdb = cdb.as_ptr().cast_mut();
    let none = core::ptr::null_mut();
    let gfp = sys::GFP_KERNEL;
    // SAFETY: The CDB is as long as LIO takes it to be. Without `TARGET_SCF_ACK_KREF` the only
    // reference is LIO's, and a failure drops it before the call returns.
    if unsafe { sys::target_submit_prep(se_cmd, cdb, list, count, none, 0, none, 0, gfp) } != 0 {
        return Ok(PrepareState::Released);
    }
    // SAFETY: The command is prepared, with this CDB and buffer, and not yet submitted.
    unsafe {
        if guards::overruns(&*se_cmd, len) {
            sys::transport_generic_request_failure(se_cmd, sys::TCM_INVALID_FIELD_IN_COMMAND_IU);
            return Ok(PrepareState::Released);
        }
        guards::skip_empty_protection(&mut *se_cmd);
        guards::complete_in_a_thread(&mut *se_cmd);
        guards::await_flush(&mut *se_cmd, operation);
        guards::withhold_completion(&mut *raw);
    }
    if let Some((direction, lent)) = &mut data {
        // SAFETY: `target_submit_prep()` has accepted the command with the scatterlist of `lent`,
        // and it is not yet submitted.
        unsafe { guards::fit_buffer(&mut *se_cmd, operation, *direction, lent) };
    }
    Ok(PrepareState::Prepared)
}

/// # Safety
///
/// As for [`start`].
unsafe fn manage(
    se_cmd: *mut sys::se_cmd,
    session: *mut sys::se_session,
    lun: u64,
    function: Tmf,
) -> Result {
    let (code, tag) = match function {
        Tmf::AbortTask(tag) => (sys::TMR_ABORT_TASK, tag),
        Tmf::LunReset => (sys::TMR_LUN_RESET, 0),
        Tmf::AbortTaskSet => (sys::TMR_ABORT_TASK_SET, 0),
        Tmf::ClearTaskSet => (sys::TMR_CLEAR_TASK_SET, 0),
        Tmf::ClearAca => (sys::TMR_CLEAR_ACA, 0),
        Tmf::Unknown => (sys::TMR_UNKNOWN, 0),
    };
    let none = core::ptr::null_mut();
    let code = code as u8;
    let gfp = sys::GFP_KERNEL;
    // SAFETY: `se_cmd` is cleared and `session` is running, and both stay valid until the release.
    // On an error, LIO has freed what it allocated.
    to_result(unsafe {
        sys::target_submit_tmr(se_cmd, session, none, lun, none.cast(), code, gfp, tag, 0)
    })
}
