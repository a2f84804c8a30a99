// SPDX-License-Identifier: GPL-2.0

//! Rate-limited logging, for lines that a peer can cause.

use kernel::{
    prelude::*,
    sync::atomic::{Acquire, Atomic, Relaxed, Release},
    types::Opaque,
};

const UNSET: i32 = 0;
const SETTING: i32 = 1;
const READY: i32 = 2;

/// The kernel's default rate limit, for a static.
///
/// # Invariants
///
/// `raw` is initialised once `state` is `READY`.
pub struct RateLimit {
    state: Atomic<i32>,
    raw: Opaque<sys::ratelimit_state>,
}

// SAFETY: One thread initialises it, and from then on it does its own locking.
unsafe impl Sync for RateLimit {}

impl RateLimit {
    /// A limit that has seen no event.
    #[expect(clippy::new_without_default, reason = "only used for statics")]
    pub const fn new() -> Self {
        Self {
            state: Atomic::new(UNSET),
            raw: Opaque::uninit(),
        }
    }

    /// Counts an event and tells whether to log it. The kernel logs how many it has suppressed.
    pub fn admit(&'static self) -> bool {
        if self.state.cmpxchg(UNSET, SETTING, Relaxed).is_ok() {
            // SAFETY: Only the thread that left `UNSET` gets here, and the static never moves.
            unsafe { sys::ratelimit_default_init(self.raw.get()) };
            self.state.store(READY, Release);
        }
        let name = c"rdma_cmx".as_char_ptr();
        // SAFETY: By the invariants. It works in any context.
        self.state.load(Acquire) == READY && unsafe { sys::___ratelimit(self.raw.get(), name) } != 0
    }
}

/// Logs one line through a `pr_*` macro, taking any [`core::fmt::Display`] argument.
///
/// For example `log!(pr_warn, "{address} is in use")`.
#[macro_export]
macro_rules! log {
    ($level:ident, $($arg:tt)+) => {
        match ::core::format_args!($($arg)+) {
            line => ::kernel::$level!("{}\n", line),
        }
    };
}

/// Like [`log!`], with a [`RateLimit`] for each place that uses it.
#[macro_export]
macro_rules! log_limited {
    ($level:ident, $($arg:tt)+) => {{
        static LIMIT: $crate::log::RateLimit = $crate::log::RateLimit::new();
        if LIMIT.admit() {
            $crate::log!($level, $($arg)+);
        }
    }};
}
