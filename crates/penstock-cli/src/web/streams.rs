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

use http::{Request, StatusCode, Version};
use http_body::Body;

use crate::log::seldom;
use crate::net::{Excuse, Pulse, Seat, Watchdog};

/// A stream that is answered before its request has ended is reset once it is dropped. Some clients,
/// curl 7 among them, lose an answer that the reset follows too closely.
const RESET_DELAY: Duration = Duration::from_millis(50);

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
    /// Whether it was answered with an error, for [`RESET_DELAY`]. Present if it has a body.
    is_refused: Option<Rc<Cell<bool>>>,
}

/// Our turn to speak: the time from a request's head to that of its response.
pub(super) struct Turn {
    excuse: Excuse,
    is_refused: Option<Rc<Cell<bool>>>,
}

impl Turn {
    /// Returns the client's excuse, turned off, for the body to use.
    pub(super) fn end(mut self, status: StatusCode) -> Excuse {
        self.is_refused.inspect(|is_refused| is_refused.set(status >= StatusCode::BAD_REQUEST));
        self.excuse.set(false);
        self.excuse
    }
}

impl Streams {
    pub(super) fn new(connection: Arc<Pulse>, timeout: Duration) -> Self {
        Self(Rc::new(Shared { connection, timeout, newest: Cell::new(None) }))
    }

    /// Excuses the client of a new request: on its stream if it has one, else on the connection.
    /// It fails if the listener has no room for the request.
    pub(super) fn begin(&self, request: &Request<impl Body>, connection: &Seat) -> Option<Turn> {
        if request.version() != Version::HTTP_2 {
            return Some(Turn { excuse: Excuse::new(&self.0.connection, true), is_refused: None });
        }
        let is_refused = (!request.body().is_end_stream()).then(Rc::default);
        let mut stream = Stream { is_refused: is_refused.clone(), ..Stream::default() };
        // It is excused just while it has streams.
        if self.0.connection.is_excused() {
            stream.seat = connection.another();
            if stream.seat.is_none() {
                let cap = connection.capacity();
                seldom!(warn, "refusing HTTP/2 streams: {cap} connections and streams are open");
                is_refused.inspect(|is_refused| is_refused.set(true));
                self.0.newest.set(Some(stream));
                return None;
            }
        }
        let excuse = Excuse::new(&stream.pulse, true);
        self.0.newest.set(Some(stream));
        Some(Turn { excuse, is_refused })
    }
}

impl<F: Future + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let Stream { pulse, seat, is_refused } = self.0.newest.take().unwrap_or_default();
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
            if is_refused.is_some_and(|is_refused| is_refused.get()) {
                Box::pin(tokio::time::sleep(RESET_DELAY)).await;
            }
        });
    }
}
