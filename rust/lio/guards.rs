// SPDX-License-Identifier: GPL-2.0

//! Workarounds for faults in LIO and its backends that an initiator could otherwise trigger.

use crate::raw::{RawCommand, WithheldCallbacks};
use logic::scsi::{status::GOOD, DataDirection, Operation};
use support::pages::Lent;

/// The IMMED bit of SYNCHRONIZE CACHE.
const IMMED: u8 = 0x02;

/// The `target_backend_ops::name` of the backends that either fill a READ's whole buffer or fail
/// the READ, provided that their disk does the same.
const FILLING_BACKENDS: [[u8; 7]; 3] = [*b"iblock\0", *b"fileio\0", *b"rd_mcp\0"];

/// Whether LIO takes the command's buffer for data to write, whichever way it goes.
///
/// LIO enforces write protection by the direction alone, so these must reach it as outgoing.
#[inline]
pub(crate) fn always_writes(operation: Operation) -> bool {
    matches!(
        operation,
        Operation::WriteSame(_) | Operation::CompareAndWrite
    )
}

/// Whether the command would move more than the `len` bytes of its buffer.
///
/// LIO's own check misses this on a device with protection information, where the CDB alone
/// decides how many blocks are checksummed, and its count of their bytes can wrap.
///
/// # Safety
///
/// `se_cmd` must be prepared and not yet submitted.
#[inline]
pub(crate) unsafe fn overruns(se_cmd: &sys::se_cmd, len: u32) -> bool {
    if se_cmd.data_length > len {
        return true;
    }
    if se_cmd.prot_length == 0 {
        return se_cmd.prot_op != sys::TARGET_PROT_NORMAL && se_cmd.data_length != 0;
    }
    let device = se_cmd.se_dev;
    // SAFETY: A prepared command holds its device, whose format is fixed while it is exported.
    let (block, tuple) = unsafe { ((*device).dev_attrib.block_size, (*device).prot_length) };
    let blocks = se_cmd.prot_length.checked_div(tuple as u32);
    let needed = blocks.and_then(|blocks| blocks.checked_mul(block));
    needed.is_none_or(|needed| needed > se_cmd.data_length)
}

/// Turns protection off for a command of no blocks, for which LIO would build an empty scatterlist
/// and write past it.
#[inline]
pub(crate) fn skip_empty_protection(se_cmd: &mut sys::se_cmd) {
    if se_cmd.data_length == 0 {
        se_cmd.prot_op = sys::TARGET_PROT_NORMAL;
        se_cmd.prot_type = sys::TARGET_DIF_TYPE0_PROT;
    }
}

/// Has a worker complete a command that must not complete in the disk's interrupt, as it does in
/// `target_complete()` unless it has a callback.
///
/// Verifying the protection information of a READ can take 32 MiB of checksums, and an older LIO
/// can deadlock there.
///
/// # Safety
///
/// `se_cmd` must be prepared and not yet submitted.
#[inline]
pub(crate) unsafe fn complete_in_a_thread(se_cmd: &mut sys::se_cmd) {
    // SAFETY: A prepared command holds its `se_dev`.
    let may_deadlock = || unsafe { sys::direct_completion_may_deadlock(se_cmd) };
    if se_cmd.prot_op == sys::TARGET_PROT_DIN_STRIP || may_deadlock() {
        se_cmd
            .transport_complete_callback
            .get_or_insert(continue_completion);
    }
}

/// # Safety
///
/// Only for LIO to call, as a `transport_complete_callback`.
unsafe extern "C" fn continue_completion(
    _: *mut sys::se_cmd,
    _: bool,
    responds: *mut i32,
) -> sys::sense_reason_t {
    // SAFETY: Each caller of `transport_complete_callback` passes the address of its local
    // `post_ret`.
    unsafe { *responds = 1 };
    sys::TCM_NO_SENSE
}

/// Clears IMMED in a SYNCHRONIZE CACHE for fileio. With it, `fd_execute_sync_cache()` completes the
/// command and then goes on reading it.
///
/// # Safety
///
/// `se_cmd` must be prepared for this operation and not yet submitted.
#[inline]
pub(crate) unsafe fn await_flush(se_cmd: &mut sys::se_cmd, operation: Operation) {
    // SAFETY: `se_cmd` is prepared, so `t_task_cdb` is its own copy of a CDB of at least 10 bytes.
    // Nothing else uses that before the submission.
    unsafe {
        if operation == Operation::Flush && has_backend(se_cmd, &[*b"fileio\0"]) {
            *se_cmd.t_task_cdb.add(1) &= !IMMED;
        }
    }
}

/// Removes the `transport_complete_callback` of a COMPARE AND WRITE until the command starts.
///
/// That callback releases `caw_sem`. LIO also runs it after a unit attention or a reservation
/// conflict, when `caw_sem` was never taken, and from then on COMPARE AND WRITE is not atomic. A
/// command of no blocks would keep `caw_sem` after an abort, so it is completed without taking it.
///
/// # Safety
///
/// `raw` must be prepared and not yet submitted.
#[inline]
pub(crate) unsafe fn withhold_completion(raw: &mut RawCommand) {
    if raw.se_cmd.se_cmd_flags & sys::SCF_COMPARE_AND_WRITE == 0 {
        return;
    }
    let complete = raw.se_cmd.transport_complete_callback.take();
    if raw.se_cmd.data_length == 0 {
        raw.se_cmd.execute_cmd = Some(execute_nothing);
    } else {
        let execute = raw.se_cmd.execute_cmd.replace(execute_withheld);
        raw.withheld = WithheldCallbacks { execute, complete };
    }
}

/// # Safety
///
/// Only for LIO to call, to execute a command.
unsafe extern "C" fn execute_nothing(se_cmd: *mut sys::se_cmd) -> sys::sense_reason_t {
    // SAFETY: This is the command's `execute_cmd`, which must complete it once if it returns
    // `TCM_NO_SENSE`.
    unsafe { sys::target_complete_cmd(se_cmd, GOOD) };
    sys::TCM_NO_SENSE
}

/// # Safety
///
/// Only for LIO to call, on a command that [`withhold_completion`] has changed.
unsafe extern "C" fn execute_withheld(se_cmd: *mut sys::se_cmd) -> sys::sense_reason_t {
    // SAFETY: The command is the first field of a `RawCommand`, and belongs to the thread that
    // executes it. Both steps are the ones that LIO chose for it.
    unsafe {
        let WithheldCallbacks { execute, complete } = (*se_cmd.cast::<RawCommand>()).withheld;
        (*se_cmd).execute_cmd = execute;
        (*se_cmd).transport_complete_callback = complete;
        execute.map_or(sys::TCM_UNSUPPORTED_SCSI_OPCODE, |execute| execute(se_cmd))
    }
}

/// # Safety
///
/// `se_cmd` must be prepared and not yet submitted.
#[inline]
unsafe fn has_backend(se_cmd: &sys::se_cmd, names: &[[u8; 7]]) -> bool {
    // SAFETY: A prepared command holds its logical unit, and with it the device and its backend.
    let name = unsafe { &(*(*se_cmd.se_dev).transport).name };
    names.iter().any(|known| name.first_chunk() == Some(known))
}

/// Cuts the scatterlist to the CDB's length, and clears stale data wherever LIO may read or return
/// bytes that it did not fill. If a disk reports a READ as done without filling the buffer, the
/// initiator sees only earlier data of the same backstore.
///
/// # Safety
///
/// `se_cmd` must be prepared with `lent` and not yet submitted.
#[inline(always)]
pub(crate) unsafe fn fit_buffer(
    se_cmd: &mut sys::se_cmd,
    operation: Operation,
    direction: DataDirection,
    lent: &mut Lent<'_>,
) {
    let len = se_cmd.data_length;
    if len < lent.size() {
        // Backends go by the scatterlist, and would transfer blocks that were not asked for.
        (se_cmd.t_data_sg, se_cmd.t_data_nents) = lent.scatterlist(len);
    }
    let moves_blocks = se_cmd.se_cmd_flags & sys::SCF_SCSI_DATA_CDB != 0;
    // Unlike an address or a LUN, `dev_index` is not soon given to another backstore.
    // SAFETY: A prepared command holds its `se_lun`, and with it `se_dev`.
    let backstore = unsafe { (*se_cmd.se_dev).dev_index };
    let stored = match direction {
        DataDirection::Out if moves_blocks => lent.size(),
        DataDirection::Out => {
            lent.zero(len, len);
            lent.size()
        }
        DataDirection::In => {
            // SAFETY: `se_cmd` is prepared and not yet submitted, as `fit_buffer` requires.
            let fills = unsafe { has_backend(se_cmd, &FILLING_BACKENDS) };
            if !(fills && moves_blocks && matches!(operation, Operation::Read(_))) {
                lent.zero(0, len);
            }
            0
        }
    };
    lent.claim(backstore, stored, len);
}
