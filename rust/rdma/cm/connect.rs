// SPDX-License-Identifier: GPL-2.0

//! The steps before a connection request: resolving the address, then the route.

use super::{events::flag, id::Id, link::Phase, Connection};
use crate::{Pd, Port, QpConfig};
use core::net::SocketAddr;
use kernel::{error::to_result, prelude::*};
use support::net::{to_sockaddr, Net};

/// The CM reports a timeout by itself, so our own wait has no limit.
const NO_LIMIT: u32 = u32::MAX;

/// A peer whose address has been resolved to a local port.
pub struct Address {
    id: Id,
    port: Port,
}

impl Address {
    /// Finds the port that reaches `peer` in `net`, from `source` if one is given. Sleeps.
    pub fn resolve(
        net: &Net,
        source: Option<SocketAddr>,
        peer: SocketAddr,
        timeout_ms: u32,
    ) -> Result<Self> {
        let mut id = Id::new(net)?;
        let (mut source, peer) = (source.map(to_sockaddr), to_sockaddr(peer));
        let source = source
            .as_mut()
            .map_or(core::ptr::null_mut(), core::ptr::from_mut);
        let (raw, peer) = (id.as_rdma_cm()?, (&raw const peer).cast());
        // SAFETY: The id is alive, and the addresses outlive the call.
        to_result(unsafe {
            sys::rdma_resolve_addr(raw, source.cast(), peer, timeout_ms as usize)
        })?;
        id.events().wait(flag::ADDRESS, NO_LIMIT)?;
        let port = id.find_port()?;
        Ok(Self { id, port })
    }

    /// Finds the path to the peer. Sleeps.
    pub fn resolve_route(self, timeout_ms: u32) -> Result<Route> {
        // SAFETY: `self.id` owns the id, and destroys it only when dropped.
        to_result(unsafe { sys::rdma_resolve_route(self.id.as_rdma_cm()?, timeout_ms as usize) })?;
        self.id.events().wait(flag::ROUTE, NO_LIMIT)?;
        Ok(Route(self))
    }
}

/// A path to a peer.
pub struct Route(Address);

impl Route {
    /// The local port, whose device the PD must be on.
    pub fn port(&self) -> &Port {
        &self.0.port
    }

    /// Creates the QP, halving it until it is accepted. [`Connection::connect`] is next.
    pub fn create_qp(self, pd: &Pd, config: &QpConfig<'_>) -> Result<Connection> {
        let Address { id, port } = self.0;
        Connection::new((id, Phase::Routed), port, pd, config).map_err(|(error, ..)| error)
    }
}
