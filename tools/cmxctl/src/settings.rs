// SPDX-License-Identifier: GPL-2.0

//! The rows of [`logic::settings`] as the command line and the settings files spell them.

pub mod changes;
pub mod codes;
pub mod key;
pub mod layers;
mod migrate;
pub mod names;
mod place;
pub mod reader;
pub mod rewrite;
pub mod timers;
mod value;
mod values;
pub mod writer;

pub use logic::settings::Setting;
pub use place::Place;
pub use value::Value;
pub use values::{Cm, Settings, Values};
