//! Closing a connection without destroying the last reply.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};

/// A client that has sent nothing for this long has nothing more on its way.
const QUIET: Duration = Duration::from_millis(250);
const LONGEST: Duration = Duration::from_secs(5);

/// A stream whose shutdown discards input until the client stops sending.
///
/// Closing a socket with unread input resets it, and a client still uploading would then see a
/// broken pipe in place of our refusal.
#[derive(Debug)]
pub(crate) struct Lingering<S> {
    stream: S,
    closing: Option<Closing>,
}

#[derive(Debug)]
struct Closing {
    quiet: Pin<Box<Sleep>>,
    deadline: Instant,
}

impl<S> Lingering<S> {
    pub(crate) fn new(stream: S) -> Self {
        Self { stream, closing: None }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Lingering<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Lingering<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { stream, closing } = self.get_mut();
        if closing.is_none() {
            ready!(Pin::new(&mut *stream).poll_shutdown(cx))?;
        }
        let Closing { quiet, deadline } = closing.get_or_insert_with(|| Closing {
            quiet: Box::pin(sleep(QUIET)),
            deadline: Instant::now() + LONGEST,
        });
        let mut waste = [std::mem::MaybeUninit::uninit(); 16 * 1024];
        while Instant::now() < *deadline {
            let mut waste = ReadBuf::uninit(&mut waste);
            match Pin::new(&mut *stream).poll_read(cx, &mut waste) {
                Poll::Ready(Ok(())) if !waste.filled().is_empty() => {
                    quiet.as_mut().reset(Instant::now() + QUIET);
                }
                Poll::Ready(_) => break,
                Poll::Pending => return quiet.as_mut().poll(cx).map(Ok),
            }
        }
        Poll::Ready(Ok(()))
    }
}
