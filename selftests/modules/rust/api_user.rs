// SPDX-License-Identifier: GPL-2.0

//! A user of the safe API that does what the selftests write to its `command` parameter.
//!
//! | Command | Effect |
//! |---|---|
//! | `commands N` | Sizes later queue pairs for N commands. |
//! | `issue_reads N`, `serve_reads N` | Ask for that read depth, in place of the maximum. |
//! | `listen PORT [BACKLOG]` | Accepts every request. |
//! | `bind ADDRESS` | The same on one address. |
//! | `stall N` | Makes the acceptor sleep on each of the next N requests, until `resume`. |
//! | `connect ADDRESS COUNT [TIMEOUT RETRIES]` | Makes COUNT connections and waits for them. |
//! | `read COUNT` | Reads the newest peer's memory COUNT times, and checks the data. |
//! | `reopen` | Checks that no connection can connect or accept a second time. |
//! | `close` | Drops every connection. |
//! | `serve PORT`, `ask ADDRESS TEXT` | Run the two ends of the API's example. |
//! | `loop_serve PORT`, `loop_ask ADDRESS TEXT` | The same with a loop of their own. |
//! | `serve_at_most PORT COUNT` | Echoes on that many connections. |
//! | `stream ADDRESS COUNT SIZE` | Has COUNT messages echoed, and checks them. |
//! | `unlisten` | Drops every listener. |
//!
//! Reading `command` gives the number of connections, and the read depths of the newest.

#![forbid(unsafe_code)]

#[path = "../../../rust/rdma/examples/echo.rs"]
mod echo;
mod handlers;
mod links;
mod misuse;
mod own_loop;

use core::{fmt::Write, str::FromStr};
use kernel::{prelude::*, sync::Arc};
use logic::{depth::Depth, timers::Timers};
use rdma::Listener;
use support::{global::Global, net::Net};

module! {
    type: ApiUser,
    name: "api_user",
    description: "Test user of the Rust API of rdma_cmx",
    license: "GPL v2",
}

support::parameters! {
    /// What to do
    command: |(), out| {
        let (count, depths) = links::status();
        writeln!(out, "{count} {} {}", depths.initiator, depths.responder)
    } => |(), text| run(text),
}

/// `None` unless the module is live, when a command could leave something behind.
static LISTENERS: Global<Option<KVec<Listener>>> = Global::new(|| None);

struct Words<'a>(core::str::SplitAsciiWhitespace<'a>);

impl<'a> Words<'a> {
    fn word(&mut self) -> Result<&'a str> {
        self.0.next().ok_or(EINVAL)
    }

    fn optional<T: FromStr>(&mut self) -> Result<Option<T>> {
        self.0.next().map(str::parse).transpose().or(Err(EINVAL))
    }

    fn value<T: FromStr>(&mut self) -> Result<T> {
        self.optional()?.ok_or(EINVAL)
    }
}

fn run(text: &[u8]) -> Result {
    let mut listeners = LISTENERS.lock();
    let listeners = (*listeners).as_mut().ok_or(ENODEV)?;
    let mut words = Words(core::str::from_utf8(text)?.split_ascii_whitespace());
    match words.word()? {
        "commands" => links::SHAPE.lock().commands = words.value()?,
        "issue_reads" => links::SHAPE.lock().depths.initiator = Depth::Count(words.value()?),
        "serve_reads" => links::SHAPE.lock().depths.responder = Depth::Count(words.value()?),
        "listen" => {
            let (port, backlog) = (words.value()?, words.optional()?);
            let acceptor = Arc::new(links::AcceptAll, GFP_KERNEL)?;
            let listener = Listener::bind_any(&Net::current(), port, backlog, acceptor)?;
            listeners.push(listener, GFP_KERNEL)?;
        }
        "bind" => {
            let (address, acceptor) = (words.value()?, Arc::new(links::AcceptAll, GFP_KERNEL)?);
            let listener = Listener::bind(&Net::current(), address, None, acceptor)?;
            listeners.push(listener, GFP_KERNEL)?;
        }
        "stall" => links::stall(words.value()?),
        "resume" => links::resume(),
        "connect" => {
            let (peer, count) = (words.value()?, words.value()?);
            let timers = match words.optional()? {
                Some(timeout) => Some(Timers::new(timeout, words.value()?).ok_or(ERANGE)?),
                None => None,
            };
            links::connect(peer, count, timers)?;
        }
        "read" => links::read(words.value()?)?,
        "reopen" => links::reopen()?,
        "close" => links::close(),
        "serve" => listeners.push(echo::serve(words.value()?)?, GFP_KERNEL)?,
        "ask" => echo::ask(words.value()?, words.word()?.as_bytes())?,
        "loop_serve" => listeners.push(own_loop::serve(words.value()?)?, GFP_KERNEL)?,
        "loop_ask" => own_loop::ask(words.value()?, words.word()?.as_bytes())?,
        "serve_at_most" => {
            listeners.push(handlers::serve(words.value()?, words.value()?)?, GFP_KERNEL)?;
        }
        "stream" => handlers::stream(words.value()?, words.value()?, words.value()?)?,
        "unlisten" => listeners.clear(),
        _ => return Err(EINVAL),
    }
    Ok(())
}

struct ApiUser;

impl kernel::Module for ApiUser {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        links::start()?;
        *LISTENERS.lock() = Some(KVec::new());
        Ok(Self)
    }
}

impl Drop for ApiUser {
    fn drop(&mut self) {
        let mut listeners = LISTENERS.lock();
        links::resume();
        *listeners = None;
        links::stop();
    }
}
