//! An answer that may be there already.

use std::pin::Pin;
use std::task::{Context, Poll};

/// A store's answer: there already if it came from memory, and otherwise a future.
#[must_use]
pub struct Pending<'a, T>(Inner<'a, T>);

enum Inner<'a, T> {
    Ready(Option<T>),
    Waiting(Pin<Box<dyn Future<Output = T> + Send + 'a>>),
}

impl<'a, T> Pending<'a, T> {
    /// An answer that is there.
    #[inline]
    pub fn ready(answer: T) -> Self {
        Self(Inner::Ready(Some(answer)))
    }

    /// An answer to wait for.
    pub fn new(answer: impl Future<Output = T> + Send + 'a) -> Self {
        Self(Inner::Waiting(Box::pin(answer)))
    }

    #[inline]
    pub(crate) fn as_ready(&self) -> Option<&T> {
        if let Inner::Ready(answer) = &self.0 { answer.as_ref() } else { None }
    }

    /// The answer if it needs no waiting, and otherwise the future back.
    #[inline]
    pub fn now(self) -> Result<T, Self> {
        match self.0 {
            Inner::Ready(Some(answer)) => Ok(answer),
            inner => Err(Self(inner)),
        }
    }
}

impl<T: Unpin> Future for Pending<'_, T> {
    type Output = T;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        match &mut self.0 {
            Inner::Ready(answer) => answer.take().map_or(Poll::Pending, Poll::Ready),
            Inner::Waiting(future) => future.as_mut().poll(context),
        }
    }
}
