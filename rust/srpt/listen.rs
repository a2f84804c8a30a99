// SPDX-License-Identifier: GPL-2.0

//! The RDMA CM listener behind `rdma_cm_port`.

use crate::login::Logins;
use kernel::{prelude::*, sync::Arc};
use rdma::Listener;
use support::{global::Global, log_limited, net::Net};

static PORT: Global<Option<(u16, Listener)>> = Global::new(|| None);

/// The port that is listened on, or 0.
pub(crate) fn port() -> u16 {
    PORT.lock().as_ref().map_or(0, |current| current.0)
}

/// Moves the listener to `port`, or stops it for 0. A failure leaves the old one in place.
pub(crate) fn set_port(port: u16) -> Result {
    let mut current = PORT.lock();
    if port == 0 {
        *current = None;
    } else if current.as_ref().is_none_or(|current| current.0 != port) {
        let logins = Arc::new(Logins, GFP_KERNEL)?;
        let listener =
            Listener::bind_any(&Net::initial(), port, None, logins).inspect_err(|error| {
                log_limited!(
                    pr_warn,
                    "rdma_cm_port: cannot listen on port {port} ({error:?}); \
                 choose one that 'rdma resource show cm_id' does not list"
                );
            })?;
        *current = Some((port, listener));
    }
    Ok(())
}

/// Stops the listener when it is dropped.
pub(crate) struct Guard;

impl Drop for Guard {
    fn drop(&mut self) {
        *PORT.lock() = None;
    }
}
