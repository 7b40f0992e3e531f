//! A TCP stream whose small writes leave together with those of the worker's other streams.
//!
//! Most of a request's CPU is the kernel's. When a worker first handles every connection that is
//! ready and then sends all their output in one run, its own code and the kernel's each stay in the
//! processor's caches, and a peer on the same machine is woken once for many messages. No timer is
//! involved: a lone write leaves as soon as its task yields.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, ready};

use rustix::net::{SendFlags, send};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::task::JoinHandle;

use crate::sync::lock;

/// Anything larger is written at once, since copying it would cost more than waiting saves.
const MAX_PARCEL_BYTES: usize = 4096;
/// The most streams in one run, which bounds how long the first of them waits.
const MAX_RUN: usize = 64;

thread_local! {
    /// The streams of this worker that have a parcel to send.
    static RUN: RefCell<Vec<Outlet>> = const { RefCell::new(Vec::new()) };
}

/// A stream for a single-threaded runtime. What it accepts is sent without any further call, just
/// as if the kernel had accepted it.
pub(crate) struct Socket {
    inlet: OwnedReadHalf,
    outlet: Outlet,
}

#[derive(Clone)]
struct Outlet(Arc<Mutex<Outgoing>>);

struct Outgoing {
    half: OwnedWriteHalf,
    parcel: Vec<u8>,
    /// The task that is sending a parcel which the kernel would not take at once.
    backlog: Option<JoinHandle<io::Result<()>>>,
}

impl Socket {
    pub(crate) fn new(stream: TcpStream) -> Self {
        let (inlet, half) = stream.into_split();
        let outgoing = Outgoing { half, parcel: Vec::new(), backlog: None };
        Self { inlet, outlet: Outlet(Arc::new(Mutex::new(outgoing))) }
    }
}

impl Outlet {
    fn lock(&self) -> MutexGuard<'_, Outgoing> {
        lock(&self.0)
    }

    fn join_run(&self) {
        let length = RUN.with_borrow_mut(|run| {
            run.push(self.clone());
            run.len()
        });
        match length {
            // A new task queues behind all that are ready now.
            1 => drop(tokio::spawn(async { send_run() })),
            MAX_RUN => send_run(),
            _ => {}
        }
    }

    /// Sends the parcel, leaving to a task whatever the kernel does not take.
    fn dispatch(&self) -> MutexGuard<'_, Outgoing> {
        let mut outgoing = self.lock();
        if outgoing.backlog.is_none() && !outgoing.try_send() {
            let outlet = self.clone();
            outgoing.backlog = Some(tokio::spawn(poll_fn(move |cx| outlet.lock().poll_send(cx))));
        }
        outgoing
    }
}

fn send_run() {
    RUN.with_borrow_mut(|run| run.drain(..).for_each(|outlet| drop(outlet.dispatch())));
}

impl Outgoing {
    /// Whether all of the parcel has gone. An error is left for the next attempt to report.
    fn try_send(&mut self) -> bool {
        if !self.parcel.is_empty() {
            // The bare system call, since there is nearly always room and so no readiness to track.
            let sent = send(self.half.as_ref(), &self.parcel, SendFlags::empty()).unwrap_or(0);
            self.parcel.drain(..sent);
        }
        self.parcel.is_empty()
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.parcel.is_empty() {
            let sent = ready!(Pin::new(&mut self.half).poll_write(cx, &self.parcel))?;
            self.parcel.drain(..sent);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_backlog(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Some(backlog) = &mut self.backlog else { return Poll::Ready(Ok(())) };
        let outcome = ready!(Pin::new(backlog).poll(cx));
        self.backlog = None;
        self.parcel.clear();
        Poll::Ready(outcome?)
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inlet).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let mut outgoing = self.outlet.lock();
        ready!(outgoing.poll_backlog(cx))?;
        let waiting = outgoing.parcel.len();
        if waiting + bytes.len() <= MAX_PARCEL_BYTES {
            outgoing.parcel.extend_from_slice(bytes);
            drop(outgoing);
            if waiting == 0 {
                self.outlet.join_run();
            }
            return Poll::Ready(Ok(bytes.len()));
        }
        drop(outgoing);
        let mut outgoing = self.outlet.dispatch();
        ready!(outgoing.poll_backlog(cx))?;
        Pin::new(&mut outgoing.half).poll_write(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut outgoing = self.outlet.dispatch();
        ready!(outgoing.poll_backlog(cx))?;
        Pin::new(&mut outgoing.half).poll_shutdown(cx)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let mut outgoing = self.outlet.lock();
        // A peer that never reads must not keep the connection alive through its backlog.
        outgoing.backlog.take().inspect(JoinHandle::abort);
        outgoing.try_send();
        outgoing.parcel.clear();
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpSocket;

    use super::*;

    /// A socket with little room in the kernel, and its peer.
    async fn pair() -> (Socket, TcpStream) {
        let (listening, connecting) = (TcpSocket::new_v4().unwrap(), TcpSocket::new_v4().unwrap());
        connecting.set_send_buffer_size(16 << 10).unwrap();
        listening.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = listening.listen(1).unwrap();
        let ours = connecting.connect(listener.local_addr().unwrap()).await.unwrap();
        ours.set_nodelay(true).unwrap();
        (Socket::new(ours), listener.accept().await.unwrap().0)
    }

    /// Writes small pieces until the kernel is full and one is left in the backlog.
    async fn fill(socket: &mut Socket) -> usize {
        let mut written = 0;
        while socket.outlet.lock().backlog.is_none() {
            written += socket.write(&[7; 1000]).await.unwrap();
            tokio::task::yield_now().await;
        }
        written
    }

    #[tokio::test]
    async fn writes_of_all_sizes_keep_their_order_when_the_reader_lags() {
        let (mut socket, mut peer) = pair().await;
        let sent: Vec<u8> = (0..3_000_000_u32).map(|n| (n % 251) as u8).collect();
        let write = async {
            let mut rest = &sent[..];
            for size in [1, 700, 4096, 3, 4097, 3000, 3000, 20_000].into_iter().cycle() {
                let Some(piece) = rest.split_off(..size) else { break };
                socket.write_all(piece).await.unwrap();
            }
            socket.write_all(rest).await.unwrap();
            socket.shutdown().await.unwrap();
        };
        let mut received = Vec::new();
        tokio::join!(write, peer.read_to_end(&mut received)).1.unwrap();
        assert!(received == sent);
    }

    #[tokio::test]
    async fn a_backlog_is_sent_with_no_further_call() {
        let (mut socket, mut peer) = pair().await;
        let mut received = vec![0; fill(&mut socket).await];
        peer.read_exact(&mut received).await.unwrap();
        assert!(received.iter().all(|&byte| byte == 7));
    }

    #[tokio::test]
    async fn a_backlog_does_not_outlive_its_socket() {
        let (mut socket, _peer) = pair().await;
        fill(&mut socket).await;
        let outgoing = Arc::downgrade(&socket.outlet.0);
        drop(socket);
        tokio::task::yield_now().await;
        assert!(outgoing.upgrade().is_none());
    }
}
