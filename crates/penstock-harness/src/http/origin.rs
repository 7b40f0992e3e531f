//! A web server for a proxy or a webhook to call.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use super::wire::{Message, Wire, patient};
use crate::ports::free_address;

/// A server that a test scripts, with a thread for each connection. It stops listening when dropped.
#[derive(Debug)]
pub struct Origin {
    /// Where it listens.
    pub address: SocketAddr,
    seen: Arc<Seen>,
    acceptor: Option<JoinHandle<()>>,
}

#[derive(Debug, Default)]
struct Seen {
    requests: Mutex<Vec<Message>>,
    connections: AtomicUsize,
    stopped: AtomicBool,
}

impl Origin {
    /// Answers 200 and `ok` to everything.
    pub fn ok() -> Self {
        Self::answering(|_, wire| wire.respond(200, "ok"))
    }

    /// Reads and records each request, and has `answer` respond to it.
    pub fn answering(answer: impl Fn(&Message, &mut Wire) + Send + Sync + 'static) -> Self {
        Self::answering_at(free_address(), answer)
    }

    /// The same as [`Origin::answering`], at a chosen address.
    pub fn answering_at(
        address: SocketAddr,
        answer: impl Fn(&Message, &mut Wire) + Send + Sync + 'static,
    ) -> Self {
        Self::start(address, move |stream, seen| {
            let mut wire = Wire::over(stream);
            while let Some(request) = wire.receive() {
                seen.requests.lock().unwrap().push(request.clone());
                answer(&request, &mut wire);
            }
        })
    }

    /// Hands each connection to `serve`, and closes it when that returns.
    pub fn raw(serve: impl Fn(TcpStream) + Send + Sync + 'static) -> Self {
        Self::start(free_address(), move |stream, _| serve(stream))
    }

    fn start(
        address: SocketAddr,
        serve: impl Fn(TcpStream, &Seen) + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let (seen, serve) = (Arc::new(Seen::default()), Arc::new(serve));
        let shared = seen.clone();
        let acceptor = thread::spawn(move || {
            for stream in listener.incoming().take_while(|_| !shared.stopped.load(SeqCst)) {
                shared.connections.fetch_add(1, SeqCst);
                let (seen, serve) = (shared.clone(), serve.clone());
                thread::spawn(move || serve(patient(stream.unwrap()), &seen));
            }
        });
        Self { address, seen, acceptor: Some(acceptor) }
    }

    /// Its address as a URL.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The requests recorded so far.
    pub fn requests(&self) -> Vec<Message> {
        self.seen.requests.lock().unwrap().clone()
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> usize {
        self.seen.connections.load(SeqCst)
    }
}

impl Drop for Origin {
    fn drop(&mut self) {
        self.seen.stopped.store(true, SeqCst);
        // The acceptor looks at the flag only when a connection arrives.
        if let (Ok(_), Some(acceptor)) = (TcpStream::connect(self.address), self.acceptor.take()) {
            let _ = acceptor.join();
        }
    }
}
