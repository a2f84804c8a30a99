// SPDX-License-Identifier: GPL-2.0

//! A server that returns each message, and a client that sends one.

use rdma::prelude::*;

const OPTIONS: Options = Options::new(c"echo");

struct Echo;

impl Handler for Echo {
    fn received(&mut self, client: &mut Endpoint, message: &[u8]) -> Result {
        client.send(message)
    }
}

/// Answers on `port` until the listener is dropped.
pub(crate) fn serve(port: u16) -> Result<Listener> {
    let server = Server::new(OPTIONS, |_request| Ok(Echo))?;
    Listener::bind_any(&Net::current(), port, None, server)
}

struct Question(KVec<u8>);

impl Handler for Question {
    fn established(&mut self, server: &mut Endpoint) -> Result {
        server.send(&self.0)
    }

    fn received(&mut self, server: &mut Endpoint, answer: &[u8]) -> Result {
        log!(pr_info, "the answer is \"{}\"", Escaped(answer));
        server.close();
        Ok(())
    }
}

/// Sends `message` to `server` and logs the answer.
pub(crate) fn ask(server: SocketAddr, message: &[u8]) -> Result {
    let mut question = Question(KVec::new());
    question.0.extend_from_slice(message, GFP_KERNEL)?;
    Client::connect(&Net::current(), server, OPTIONS, question)?.wait()
}
