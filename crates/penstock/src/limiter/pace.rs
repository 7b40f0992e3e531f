//! Slowing a stream down to a limit.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::Stream;
use pin_project_lite::pin_project;

use super::acquire::Granted;
use crate::{Acquire, Permit, Refused};

/// Holds back each item of `stream` until what `acquire` asks for it is granted.
///
/// Items keep their order and come with their permit. A refused item is replaced by its refusal.
///
/// ```
/// use futures_util::{StreamExt, stream};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let bytes = penstock::Limiter::new("1,000,000/s")?;
/// let chunks = stream::iter(["first", "second"]);
/// let mut paced = penstock::pace(chunks, |chunk| bytes.acquire_n(chunk.len() as u64));
/// while let Some(granted) = paced.next().await {
///     let (chunk, _permit) = granted?;
///     println!("{chunk}");
/// }
/// # Ok(()) }
/// ```
pub fn pace<'a, S, F, T>(stream: S, acquire: F) -> Paced<'a, S, F, T>
where
    S: Stream,
    F: FnMut(&S::Item) -> Acquire<'a, T>,
{
    Paced { stream, acquire, held: None }
}

pin_project! {
    /// The stream of [`pace`].
    #[must_use = "a stream does nothing until it is polled"]
    pub struct Paced<'a, S: Stream, F, T = Permit> {
        #[pin]
        stream: S,
        acquire: F,
        held: Option<(S::Item, Acquire<'a, T>)>,
    }
}

impl<'a, S, F, T> Stream for Paced<'a, S, F, T>
where
    S: Stream,
    F: FnMut(&S::Item) -> Acquire<'a, T>,
    T: Granted,
{
    type Item = Result<(S::Item, T), Refused>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.project();
        if this.held.is_none() {
            *this.held = ready!(this.stream.poll_next(context)).map(|item| {
                let acquire = (this.acquire)(&item);
                (item, acquire)
            });
        }
        let Some((_, acquire)) = this.held else { return Poll::Ready(None) };
        let granted = ready!(Pin::new(acquire).poll(context));
        Poll::Ready(this.held.take().map(|(item, _)| granted.map(|permit| (item, permit))))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let ((least, most), held) = (self.stream.size_hint(), usize::from(self.held.is_some()));
        (least.saturating_add(held), most.and_then(|most| most.checked_add(held)))
    }
}
