// SPDX-License-Identifier: GPL-2.0

//! Rate-limited logging, for lines that a peer can cause.

use kernel::sync::atomic::{Atomic, Relaxed};

/// Lets ten events through every five seconds, like the kernel's default limit.
pub struct RateLimit {
    window_start: Atomic<usize>,
    events: Atomic<usize>,
}

impl RateLimit {
    const BURST: usize = 10;
    const WINDOW_MS: u32 = 5000;

    /// A limit that has seen no event.
    #[expect(clippy::new_without_default, reason = "only used for statics")]
    pub const fn new() -> Self {
        Self {
            window_start: Atomic::new(0),
            events: Atomic::new(0),
        }
    }

    /// Counts an event and tells whether to log it.
    pub fn admit(&self) -> bool {
        let now = crate::work::jiffies();
        let start = self.window_start.load(Relaxed);
        if now.wrapping_sub(start) >= kernel::time::msecs_to_jiffies(Self::WINDOW_MS)
            && self.window_start.cmpxchg(start, now, Relaxed).is_ok()
        {
            self.events.store(0, Relaxed);
        }
        self.events.fetch_add(1, Relaxed) < Self::BURST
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
