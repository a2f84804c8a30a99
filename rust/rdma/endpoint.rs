// SPDX-License-Identifier: GPL-2.0

//! Connections that run by themselves, and call a [`Handler`] with each message.

mod client;
mod handler;
mod server;
mod session;
mod sessions;

pub use client::Client;
pub use handler::{Endpoint, Handler, Options};
pub use server::Server;
