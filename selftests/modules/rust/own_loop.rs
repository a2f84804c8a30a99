// SPDX-License-Identifier: GPL-2.0

//! An echo server and its client that run their own loop, on the API below `Handler`.

use core::net::SocketAddr;
use kernel::{prelude::*, sync::Arc};
use logic::{depth::Wish, sizing::Demand, timers::Timers};
use rdma::{
    Acceptor, Address, Completion, Connection, Domain, Listener, QpConfig, RecvBuf, Request, State,
};
use support::{
    net::Net,
    text::Escaped,
    work::{now_ms, Context, Job, Next, Queue, Waker},
};

const MESSAGE_SIZE: u32 = 64;
const PATIENCE_MS: u32 = 30_000;

/// Answers on `port` until the listener is dropped.
pub(crate) fn serve(port: u16) -> Result<Listener> {
    let server = Server(Queue::unbound(c"echo_server", 8)?);
    Listener::bind_any(&Net::current(), port, None, Arc::new(server, GFP_KERNEL)?)
}

struct Server(Queue);

impl Acceptor for Server {
    fn request(&self, request: Request) {
        // A request or a connection that is dropped unanswered rejects its peer.
        if let Err(error) = self.accept(request) {
            support::log_limited!(pr_warn, "cannot accept: {error:?}");
        }
    }
}

impl Server {
    fn accept(&self, request: Request) -> Result {
        let device = request.port().device().clone();
        let (domain, launcher) = (Domain::new(&device, c"echo")?, self.0.prepare()?);
        let mut connection = request
            .create_qp(domain.pd(), &config(launcher.waker()))
            .map_err(|(error, _request)| error)?;
        connection.post_recv(RecvBuf::new(&device, MESSAGE_SIZE, None)?)?;
        connection.accept(&[], Wish::default())?;
        let session = Session::new(connection, domain, |connection, message| {
            send(connection, message).map_or(Next::Exit, |()| Next::Wait)
        })?;
        launcher.launch(session);
        Ok(())
    }
}

/// Sends `message` to `server` and logs the answer.
pub(crate) fn ask(server: SocketAddr, message: &[u8]) -> Result {
    // Dropped last, which waits until the session has ended.
    let queue = Queue::unbound(c"echo_client", 1)?;
    let address = Address::resolve(&Net::current(), None, server, PATIENCE_MS)?;
    let route = address.resolve_route(PATIENCE_MS)?;
    let device = route.port().device().clone();
    let (domain, launcher) = (Domain::new(&device, c"echo")?, queue.prepare()?);
    let mut connection = route.create_qp(domain.pd(), &config(launcher.waker()))?;
    connection.post_recv(RecvBuf::new(&device, MESSAGE_SIZE, None)?)?;
    // Eight tries of 1.5 s each, whatever the host is set to.
    connection.connect(&[], Wish::default(), Timers::new(18, 7))?;
    connection.wait_established(PATIENCE_MS)?;
    send(&mut connection, message)?;
    launcher.launch(Session::new(connection, domain, |_, answer| {
        support::log!(pr_info, "the answer is \"{}\"", Escaped(answer));
        Next::Exit
    })?);
    Ok(())
}

fn config(waker: &Waker) -> QpConfig<'_> {
    QpConfig {
        demand: Demand::new(1, 0),
        message_size: MESSAGE_SIZE,
        shared_receives: None,
        waker,
    }
}

fn send(connection: &mut Connection, message: &[u8]) -> Result {
    connection.reserve().ok_or(EAGAIN)?.send_with(|room| {
        let len = message.len().min(room.len());
        room[..len].copy_from_slice(&message[..len]);
        len
    });
    Ok(())
}

type OnMessage = fn(&mut Connection, &[u8]) -> Next;

/// One end of a connection. It runs whenever the connection has news.
struct Session {
    connection: Connection,
    _domain: Domain,
    on_message: OnMessage,
    deadline_ms: u64,
}

impl Session {
    fn new(connection: Connection, domain: Domain, on_message: OnMessage) -> Result<KBox<Self>> {
        let session = Self {
            connection,
            _domain: domain,
            on_message,
            deadline_ms: now_ms() + u64::from(PATIENCE_MS),
        };
        Ok(KBox::new(session, GFP_KERNEL)?)
    }
}

impl Job for Session {
    fn run(&mut self, context: &Context<'_>) -> Next {
        let left_ms = self.deadline_ms.saturating_sub(now_ms());
        if left_ms == 0 || matches!(self.connection.state(), State::Closed(_)) {
            return Next::Exit;
        }
        context.wake_in(left_ms as u32);
        let more = self.connection.poll();
        while let Some(completion) = self.connection.next_completion() {
            if let Completion::Received(buffer) = completion {
                if (self.on_message)(&mut self.connection, buffer.bytes()) == Next::Exit {
                    return Next::Exit;
                }
            }
        }
        self.connection.flush();
        if more || self.connection.arm() {
            Next::Again
        } else {
            Next::Wait
        }
    }
}
