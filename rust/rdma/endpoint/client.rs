// SPDX-License-Identifier: GPL-2.0

//! Connecting for a [`Handler`].

use super::{
    handler::{Handler, Options},
    session::Session,
    sessions::Sessions,
};
use crate::{Address, Domain};
use core::net::SocketAddr;
use kernel::prelude::*;
use logic::depth::Wish;
use support::net::Net;

/// For the address, and again for the route. The CM waits it out if a neighbour answers very early.
const RESOLVE_MS: u32 = 5000;

/// A connection that a [`Handler`] runs. Dropping it closes the connection.
pub struct Client(Sessions);

impl Client {
    /// Connects to `server`, and sleeps until that has succeeded or failed.
    pub fn connect(
        net: &Net,
        server: SocketAddr,
        options: Options,
        handler: impl Handler,
    ) -> Result<Self> {
        options.check()?;
        let route = Address::resolve(net, None, server, RESOLVE_MS)?.resolve_route(RESOLVE_MS)?;
        let domain = Domain::new(route.port().device(), options.name)?;
        let sessions = Sessions::new(options.name)?;
        let launcher = sessions.prepare()?;
        let connection = route.create_qp(domain.pd(), &options.config(launcher.waker()))?;
        let mut session = Session::new(connection, &options, handler)?;
        (session.connection()).connect(&[], Wish::default(), options.timers)?;
        // The CM's timers bound this. A server that has hung up already may have left messages.
        session.connection().wait_accepted(u32::MAX)?;
        sessions.start(launcher, session)?;
        Ok(Self(sessions))
    }

    /// Sleeps until the connection has ended, and returns what [`Handler::closed`] was told.
    ///
    /// A signal ends the wait with `EINTR`.
    pub fn wait(&self) -> Result {
        self.0.wait()
    }
}
