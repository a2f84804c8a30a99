// SPDX-License-Identifier: GPL-2.0

//! The SRP target: which module serves, with which options, and on which port.

pub mod access;
pub mod fallback;
pub mod lio;
pub mod module;
pub mod parameters;
pub mod ports;
pub mod saveconfig;
pub mod saved;
