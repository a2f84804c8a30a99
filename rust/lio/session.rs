// SPDX-License-Identifier: GPL-2.0

//! An initiator's session with a portal group.

use crate::{
    command::{Command, Mailbox},
    Fabric, PortalGroup,
};
use kernel::{
    error::from_err_ptr,
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{
        atomic::{AtomicFlag, Relaxed},
        rcu, Arc,
    },
};
use support::{
    fifo::{Fifo, Inbox, Item},
    global::Global,
    work::Waker,
};

/// How LIO's wish to close a session reaches its owner.
struct Notice {
    given: AtomicFlag,
    waker: Waker,
}

/// The sessions by address. LIO holds no reference while it asks to close one, so its pointer may
/// be stale and is only ever looked up here. Taken before LIO's own locks.
static SESSIONS: Global<RBTree<usize, Arc<Notice>>> = Global::new(RBTree::new);

/// Returns at once. Removing an ACL waits by itself until the sessions are gone.
pub(crate) extern "C" fn close_session(session: *mut sys::se_session) {
    if let Some(notice) = SESSIONS.lock().get(&session.addr()) {
        notice.given.store(true, Relaxed);
        notice.waker.wake();
    }
}

/// A session. Dropping it waits until the backends have finished its commands, and frees those.
///
/// # Invariants
///
/// `raw` is a running session of `_group` that we own.
pub struct Session<F: Fabric> {
    raw: *mut sys::se_session,
    mailbox: Arc<Mailbox<F::Payload>>,
    notice: Arc<Notice>,
    _group: PortalGroup<F>,
}

// SAFETY: LIO's session functions may be called from any thread.
unsafe impl<F: Fabric> Send for Session<F> {}

impl<F: Fabric> Session<F> {
    /// Logs in under the ACL called `acl`, or fails with `EACCES`.
    ///
    /// `waker` is woken whenever a command has finished, and when [`Self::must_close`] changes.
    pub fn new(group: &PortalGroup<F>, acl: &CStr, waker: &Waker) -> Result<Self> {
        let mailbox = Mailbox {
            finished: Inbox::new(),
            waker: waker.clone(),
        };
        let notice = Notice {
            given: AtomicFlag::new(false),
            waker: waker.clone(),
        };
        let (mailbox, notice) = (
            Arc::new(mailbox, GFP_KERNEL)?,
            Arc::new(notice, GFP_KERNEL)?,
        );
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;

        let mut sessions = SESSIONS.lock();
        // SAFETY: The group is registered, and the name is a C string. No tags are asked for.
        let raw = from_err_ptr(unsafe {
            let (name, private) = (acl.as_char_ptr(), core::ptr::null_mut());
            sys::target_setup_session(
                group.as_raw(),
                0,
                0,
                sys::TARGET_PROT_NORMAL,
                name,
                private,
                None,
            )
        })?;
        sessions.insert(node.into_node(raw.addr(), notice.clone()));
        drop(sessions);

        let session = Self {
            raw,
            mailbox,
            notice,
            _group: group.clone(),
        };
        // A removal that began after LIO found the ACL has missed this session, and waits for it.
        group.has_acl(acl).then_some(session).ok_or(EACCES)
    }

    /// Whether LIO wants the session closed, because its ACL is going or has changed.
    #[inline]
    pub fn must_close(&self) -> bool {
        self.notice.given.load(Relaxed)
    }

    /// Whether the session's ACL has a persistent reservation key on any of its logical units.
    pub fn has_registration(&self) -> bool {
        let _entries = rcu::read_lock();
        // SAFETY: The session holds its ACL.
        let mut entry = unsafe { sys::first_dev_entry((*self.raw).se_node_acl) };
        // SAFETY: LIO frees an entry only after a grace period.
        while !entry.is_null() && !unsafe { sys::dev_entry_is_registered(entry) } {
            // SAFETY: As above.
            entry = unsafe { sys::next_dev_entry(entry) };
        }
        !entry.is_null()
    }

    /// Runs a command. The backend may work, and sleep, in this thread.
    #[inline]
    pub fn submit(&mut self, command: Item<Command<F::Payload>>) {
        // SAFETY: The session runs until `drop`, which waits for the commands before the mailbox
        // goes. Emptying the mailbox needs the borrow that we hold.
        unsafe { Command::submit(command, self.raw, &self.mailbox) };
    }

    /// The commands that have finished, in that order. Those that a task-management function
    /// aborted come before that function.
    #[inline]
    pub fn finished(&mut self) -> Fifo<Command<F::Payload>> {
        self.mailbox.finished.take()
    }
}

impl<F: Fabric> Drop for Session<F> {
    fn drop(&mut self) {
        SESSIONS.lock().remove(&self.raw.addr());
        // SAFETY: The session is ours, and nothing can be submitted any more.
        unsafe {
            sys::target_stop_session(self.raw);
            sys::target_wait_for_sess_cmds(self.raw);
            sys::target_remove_session(self.raw);
        }
    }
}
