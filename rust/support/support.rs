// SPDX-License-Identifier: GPL-2.0

//! Safe kernel facilities that the `kernel` crate lacks.

pub mod attribute;
pub mod clock;
mod configfs;
pub mod counter;
pub mod exclusion;
pub mod fifo;
pub mod global;
pub mod hold;
pub mod imports;
pub mod log;
pub mod module_notifier;
pub mod net;
mod once;
pub mod pages;
pub mod param;
pub mod quota;
pub mod spin;
pub mod sysfs;
pub mod text;
pub mod wait_group;
pub mod work;
