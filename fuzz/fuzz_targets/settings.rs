// SPDX-License-Identifier: GPL-2.0

//! The settings file and the durations of `cmxctl`. A file that is accepted must survive being
//! saved and read again.

#![no_main]
#![forbid(unsafe_code)]

// `cmxctl` is not a library, so its sources are built in here.
#[allow(dead_code)]
#[path = "../../tools/cmxctl/src"]
mod cmxctl {
    pub mod error;
    #[allow(unused_imports)]
    pub mod settings;
    pub mod units;
}

use cmxctl::{error, settings, units};
use libfuzzer_sys::fuzz_target;
use settings::{reader, timers, transport, writer};

fuzz_target!(|bytes: &[u8]| {
    if let Ok(text) = std::str::from_utf8(bytes) {
        let _ = units::duration(text).map(units::human);
        let _ = units::duration(text).and_then(timers::timers_for);
        let _ = transport::tos_for(text);
        let _ = units::timeout(text);
    }
    if let Ok(read) = reader::parse("input", bytes).into_settings() {
        let saved = writer::format(&read);
        let again = reader::parse("saved", saved.as_bytes()).into_settings();
        let again = again.expect("a saved file is valid");
        assert_eq!(writer::format(&again), saved);
    }
});
