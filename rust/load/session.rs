// SPDX-License-Identifier: GPL-2.0

//! What a run shares with those who read its report or give it further orders.

use crate::{notifier::Notifier, report::Report};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Acquire, AtomicFlag, Release},
        Mutex, MutexGuard,
    },
};

#[pin_data]
pub(crate) struct Session {
    #[pin]
    report: Mutex<Report>,
    go: AtomicFlag,
    pub(crate) notifier: Notifier,
}

impl Session {
    pub(crate) fn new() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            report <- new_mutex!(Report::default()),
            go: AtomicFlag::new(false),
            notifier: Notifier::new()?,
        })
    }

    pub(crate) fn report(&self) -> MutexGuard<'_, Report> {
        self.report.lock()
    }

    pub(crate) fn enter(&self, phase: &'static str) {
        self.report().phase = Some(phase);
    }

    pub(crate) fn may_go(&self) -> bool {
        self.go.load(Acquire)
    }

    pub(crate) fn go(&self) {
        self.go.store(true, Release);
        self.notifier.waker().wake();
    }
}
