// SPDX-License-Identifier: GPL-2.0

//! The live connections of every program: what netlink lists, and what the module adds.

mod connection;
mod filter;
mod module;
mod side;
mod survey;
mod view;

pub use connection::{Connection, QP_QUERY_NEEDS};
pub use filter::Filter;
pub use module::Module;
pub use survey::{follow_all, list};
pub use view::{print, to_json};
