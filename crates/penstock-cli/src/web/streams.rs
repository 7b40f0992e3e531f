//! The streams of an HTTP/2 connection, each with a task and a time-out of its own.
//!
//! Under one time-out for the connection, a client could leave a response unread for ever, and with
//! it an upstream's connection and a concurrency slot, by keeping another stream busy.
//!
//! A stream can take as much as a whole HTTP/1 connection does, an upstream's connection included.
//! So each one that runs beside another needs a seat of its own under `max_connections`.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use http::Version;

use crate::log::seldom;
use crate::net::{Excuse, Pulse, Seat, Watchdog};

#[derive(Clone)]
pub(super) struct Streams(Rc<Shared>);

struct Shared {
    connection: Arc<Pulse>,
    timeout: Duration,
    /// hyper calls the service with a stream's request and then at once has its task started.
    newest: Cell<Option<Stream>>,
}

#[derive(Default)]
struct Stream {
    pulse: Arc<Pulse>,
    seat: Option<Seat>,
}

impl Streams {
    pub(super) fn new(connection: Arc<Pulse>, timeout: Duration) -> Self {
        Self(Rc::new(Shared { connection, timeout, newest: Cell::new(None) }))
    }

    /// Excuses the client of a new request: on its stream if it has one, else on the connection.
    /// It fails if the listener has no room for the request.
    pub(super) fn begin(&self, version: Version, connection: &Seat) -> Option<Excuse> {
        if version != Version::HTTP_2 {
            return Some(Excuse::new(&self.0.connection, true));
        }
        let mut stream = Stream::default();
        // It is excused just while it has streams.
        if self.0.connection.is_excused() {
            stream.seat = connection.another();
            if stream.seat.is_none() {
                let cap = connection.capacity();
                seldom!(warn, "refusing HTTP/2 streams: {cap} connections and streams are open");
                return None;
            }
        }
        let excuse = Excuse::new(&stream.pulse, true);
        self.0.newest.set(Some(stream));
        Some(excuse)
    }
}

impl<F: Future + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let Stream { pulse, seat } = self.0.newest.take().unwrap_or_default();
        let timeout = self.0.timeout;
        let not_idle = Excuse::new(&self.0.connection, true);
        tokio::task::spawn_local(async move {
            let (mut stream, mut watchdog) = (pin!(stream), None);
            poll_fn(|cx| match stream.as_mut().poll(cx) {
                Poll::Ready(_) => Poll::Ready(()),
                // Most streams never wait for the client, and so need no timer.
                Poll::Pending if pulse.is_excused() => Poll::Pending,
                Poll::Pending => {
                    let start = || Watchdog::over(pulse.clone(), timeout);
                    watchdog.get_or_insert_with(start).poll_expired(cx)
                }
            })
            .await;
            drop((not_idle, seat));
        });
    }
}
