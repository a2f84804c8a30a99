// SPDX-License-Identifier: GPL-2.0

//! Handlers that go to the limits which the example leaves alone.

use rdma::prelude::*;

const OPTIONS: Options = Options {
    depth: 4,
    peer_timeout_ms: 4000,
    ..Options::new(c"api_user")
};

/// Returns each message, and logs how its connection ended.
struct Echo;

impl Handler for Echo {
    fn received(&mut self, client: &mut Endpoint, message: &[u8]) -> Result {
        client.send(message)
    }

    fn closed(&mut self, outcome: Result) {
        let errno = outcome.map_or_else(|error| -error.to_errno(), |()| 0);
        log!(pr_info, "the server's connection ended with errno {errno}");
    }
}

pub(crate) fn serve(port: u16, max_connections: u32) -> Result<Listener> {
    let options = Options {
        max_connections,
        ..OPTIONS
    };
    Listener::bind_any(
        &Net::current(),
        port,
        None,
        Server::new(options, |_| Ok(Echo))?,
    )
}

/// Keeps the whole depth of numbered messages in flight, and checks their order.
struct Stream {
    count: u32,
    size: usize,
    sent: u32,
    answered: u32,
}

impl Stream {
    fn fill(&mut self, server: &mut Endpoint) -> Result {
        while self.sent < self.count.min(self.answered + OPTIONS.depth) {
            server.send(&KVec::from_elem(self.sent as u8, self.size, GFP_KERNEL)?)?;
            self.sent += 1;
        }
        if self.answered == self.count {
            server.close();
        }
        Ok(())
    }
}

impl Handler for Stream {
    fn established(&mut self, server: &mut Endpoint) -> Result {
        self.fill(server)
    }

    fn received(&mut self, server: &mut Endpoint, answer: &[u8]) -> Result {
        if answer.len() != self.size || answer.iter().any(|&byte| byte != self.answered as u8) {
            return Err(EILSEQ);
        }
        self.answered += 1;
        self.fill(server)
    }
}

pub(crate) fn stream(server: SocketAddr, count: u32, size: usize) -> Result {
    let stream = Stream {
        count,
        size,
        sent: 0,
        answered: 0,
    };
    Client::connect(&Net::current(), server, OPTIONS, stream)?.wait()
}
