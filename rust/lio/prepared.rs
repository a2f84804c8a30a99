// SPDX-License-Identifier: GPL-2.0

//! Commands that LIO has accepted, and that have yet to enter their backstore.

use crate::{
    command::{Command, Stay},
    mapping::BackstoreId,
};
use core::{mem::ManuallyDrop, ptr::NonNull};
use kernel::prelude::*;
use support::fifo::{Fifo, Item, Node};

/// A command that is ready for its backstore. Dropping it aborts it.
///
/// Whatever is done with it, it comes back through its session. Until then it holds its logical
/// unit, and task management does not know of it.
///
/// # Invariants
///
/// The pointer is a boxed command that LIO has prepared, and whose only reference is ours.
pub struct Prepared<T>(NonNull<Node<Command<T>>>);

// SAFETY: We own the command, and LIO lets any thread go on with it.
unsafe impl<T: Send> Send for Prepared<T> {}

impl<T> Prepared<T> {
    /// # Safety
    ///
    /// `command` must meet the invariants.
    #[inline]
    pub(crate) unsafe fn new(command: NonNull<Node<Command<T>>>) -> Self {
        Self(command)
    }

    /// LIO's part is at the start of a command.
    #[inline]
    fn as_raw(&self) -> *mut sys::se_cmd {
        self.0.as_ptr().cast()
    }

    /// The backstore that it is for.
    #[inline]
    pub fn backstore(&self) -> BackstoreId {
        // SAFETY: By the invariants.
        BackstoreId::of(unsafe { (*self.as_raw()).se_dev })
    }

    /// Notes what [`Command::stay`] is to return.
    #[inline]
    pub fn note(&mut self, stay: Stay) {
        // SAFETY: By the invariants. A node starts with its command, and LIO never uses this field.
        unsafe { (*self.0.as_ptr().cast::<Command<T>>()).stay = Some(stay) };
    }

    /// Runs it. The backstore may work in this thread, and sleep for any length of time.
    #[inline]
    pub fn submit(self) {
        // SAFETY: The command is prepared, and our reference goes to LIO.
        unsafe { sys::target_submit(ManuallyDrop::new(self).as_raw()) };
    }

    /// Ends it with BUSY.
    pub fn refuse(self) {
        let se_cmd = ManuallyDrop::new(self).as_raw();
        // SAFETY: The command is prepared, and our reference goes to LIO.
        unsafe { sys::transport_generic_request_failure(se_cmd, sys::TCM_LUN_BUSY) };
    }
}

impl<T> Drop for Prepared<T> {
    fn drop(&mut self) {
        // SAFETY: The command has not been submitted, so this only lets go of its logical unit and
        // drops our reference.
        unsafe { sys::transport_generic_free_cmd(self.as_raw(), 0) };
    }
}

/// A queue of [`Prepared`] commands that never allocates.
///
/// # Invariants
///
/// Each item meets the invariants of [`Prepared`].
pub struct Backlog<T>(Fifo<Command<T>>);

impl<T> Backlog<T> {
    fn item(command: Prepared<T>) -> Item<Command<T>> {
        // SAFETY: The command is boxed and ours. `pop` undoes this before anything else uses it.
        unsafe { KBox::from_raw(ManuallyDrop::new(command).0.as_ptr()) }
    }

    /// Whether it holds nothing.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a command behind all others.
    #[inline]
    pub fn push(&mut self, command: Prepared<T>) {
        self.0.push(Self::item(command));
    }

    /// Moves all commands of `other` behind ours.
    #[inline]
    pub fn append(&mut self, other: &mut Self) {
        self.0.append(&mut other.0);
    }

    /// Removes the first command.
    #[inline]
    pub fn pop(&mut self) -> Option<Prepared<T>> {
        NonNull::new(KBox::into_raw(self.0.pop()?)).map(Prepared)
    }

    pub(crate) fn abort(&mut self, pick: impl Fn(&sys::se_cmd) -> bool) {
        let mut all = core::mem::take(self);
        while let Some(command) = all.pop() {
            // SAFETY: Nothing else touches a prepared command.
            if !pick(unsafe { &*command.as_raw() }) {
                self.push(command);
            }
        }
    }
}

impl<T> Default for Backlog<T> {
    fn default() -> Self {
        Self(Fifo::new())
    }
}

impl<T> Drop for Backlog<T> {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}
