// SPDX-License-Identifier: GPL-2.0

//! The settings file and the durations of `cmxctl`. A file that is accepted must survive being
//! saved and read again, and saving over any file must give what was saved.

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
use settings::{
    codes,
    layers::Layers,
    reader::{Layer, VERSION},
    rewrite::rewrite,
    writer, Cm, Values,
};

fn layers(bytes: &[u8]) -> Layers {
    Layers {
        main: Some(Layer::parse("input", bytes, false)),
        drop_ins: Vec::new(),
    }
}

fuzz_target!(|bytes: &[u8]| {
    if let Ok(text) = std::str::from_utf8(bytes) {
        let _ = units::duration(text).map(units::human);
        let _ = units::duration(text);
        let _ = codes::tos_for(text);
        let _ = units::timeout(text);
    }
    let input = layers(bytes);
    if let Ok(read) = input.merged().into_settings() {
        let saved = writer::format(&read, input.version());
        let again = layers(saved.as_bytes()).merged().into_settings();
        assert_eq!(again.expect("a saved file is valid"), read);
    }
    let reset = rewrite("input", &input, Some(&Cm::defaults()), &Values::default());
    if let Some(text) = reset.expect("any file can be saved over").text {
        let edited = layers(text.as_bytes());
        assert_eq!(edited.version(), VERSION);
        assert_eq!(edited.merged().cm.ok(), Some(Cm::defaults()));
    }
});
