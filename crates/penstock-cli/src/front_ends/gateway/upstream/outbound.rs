//! A request through all the attempts to send it.

use http::Request;
use hyper::client::conn::TrySendError;

use super::{Endpoint, Fault, Protocol, Upload};

/// Holds the request for as long as sending it can do no harm.
pub(in super::super) struct Outbound(Option<Request<Upload>>);

impl Outbound {
    pub(super) fn new(request: Request<Upload>) -> Self {
        Self(Some(request))
    }

    pub(super) fn can_be_sent(&self) -> bool {
        self.0.is_some()
    }

    /// Whether it may be sent again even though an upstream might have seen it.
    pub(super) fn can_be_repeated(&self) -> bool {
        self.0
            .as_ref()
            .is_some_and(|request| request.body().is_absent() && request.method().is_idempotent())
    }

    /// The request for one attempt. If it can be repeated, a copy stays behind.
    pub(super) fn take_for(
        &mut self,
        endpoint: &Endpoint,
        protocol: Protocol,
    ) -> Result<Request<Upload>, Fault> {
        let copy = self.0.as_ref().filter(|_| self.can_be_repeated()).map(|request| {
            let mut copy = Request::new(Upload::default());
            *copy.method_mut() = request.method().clone();
            *copy.uri_mut() = request.uri().clone();
            *copy.headers_mut() = request.headers().clone();
            copy
        });
        let mut request = std::mem::replace(&mut self.0, copy).ok_or(Fault::Spent)?;
        endpoint.address(&mut request, protocol);
        Ok(request)
    }

    /// Takes the request back from a failed attempt, if it never left.
    pub(super) fn recover(&mut self, mut error: TrySendError<Request<Upload>>) -> Fault {
        self.0 = self.0.take().or(error.take_message());
        error.into_error().into()
    }
}
