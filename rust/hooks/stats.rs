// SPDX-License-Identifier: GPL-2.0

//! What the hooks have done.

use support::counter::Counter;

/// Connection requests whose timers were changed.
pub static REQUESTS_TUNED: Counter = Counter::new();
/// Queue pairs that were given a transport setting.
pub static QUEUE_PAIRS_TUNED: Counter = Counter::new();
/// Connects and disconnects whose resends were timed by `pacing auto`.
pub static MESSAGES_PACED: Counter = Counter::new();
/// Times that a resend was put off because the peer was answering earlier requests.
pub static MESSAGES_HELD: Counter = Counter::new();
/// Entries made for the record.
pub static RECORD_ENTRIES: Counter = Counter::new();
/// Attempts that the record had no room to follow.
pub static RECORD_MISSED: Counter = Counter::new();
