//! The headers that tell a client where it stands.

use http::header::{HeaderMap, HeaderName, HeaderValue};
use penstock::{Decision, Outcome};

use super::fields::{Fields, Named};
use super::number::number;
use super::{retry_seconds, seconds_up};

const RATELIMIT: HeaderName = HeaderName::from_static("ratelimit");
const POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
const LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
const REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
const RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");
const DEGRADED: HeaderName = HeaderName::from_static("penstock-degraded");

/// A response header that tells the client about its limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    /// `RateLimit`: what is left of the tightest limit, and for how long.
    RateLimit,
    /// `RateLimit-Policy`: the limits that applied.
    RateLimitPolicy,
    /// `X-RateLimit-Limit`: the most that the tightest limit grants at once.
    XLimit,
    /// `X-RateLimit-Remaining`: what is left of that.
    XRemaining,
    /// `X-RateLimit-Reset`: the seconds until all of it is back.
    XReset,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct HeaderSet(u8);

impl HeaderSet {
    pub(crate) const ALL: Self = Self(u8::MAX);

    pub(crate) fn of(headers: impl IntoIterator<Item = Header>) -> Self {
        Self(headers.into_iter().fold(0, |set, header| set | 1 << header as u8))
    }

    #[inline]
    fn has(self, header: Header) -> bool {
        self.0 & 1 << header as u8 != 0
    }
}

/// What a response will say about one decision.
#[derive(Debug)]
pub(crate) struct Quota {
    wanted: HeaderSet,
    degraded: bool,
    capacity: u64,
    remaining: u64,
    reset: u64,
    fields: Option<Fields>,
}

impl Quota {
    #[inline(always)]
    pub(crate) fn new<'a>(
        wanted: HeaderSet,
        decision: Decision,
        governing: Named<'a>,
        applied: impl Iterator<Item = Named<'a>>,
    ) -> Self {
        let (remaining, capacity) = (decision.remaining(), governing.limit.capacity());
        // A held request's response is sent after its wait.
        let reset = match decision.outcome() {
            Outcome::Delayed => seconds_up(decision.reset().saturating_sub(decision.wait())),
            _ => seconds_up(decision.reset()),
        };
        let mut fields = None;
        if wanted.has(Header::RateLimit) || wanted.has(Header::RateLimitPolicy) {
            // The window may not outlast `Retry-After`.
            let window = decision.retry_after().map_or(reset, retry_seconds);
            fields = Some(Fields::new(governing, applied, remaining, window));
        }
        Self { wanted, degraded: decision.is_degraded(), capacity, remaining, reset, fields }
    }

    /// For an answer that no limit gave, because the store was away.
    #[cfg(feature = "policy")]
    pub(crate) fn unknown() -> Self {
        let wanted = HeaderSet::of([]);
        Self { wanted, degraded: true, capacity: 0, remaining: 0, reset: 0, fields: None }
    }

    /// Adds the headers, unless a limiter further in has already reported less left.
    #[inline(always)]
    pub(crate) fn write(&mut self, headers: &mut HeaderMap) {
        if self.degraded {
            set(headers, DEGRADED, HeaderValue::from_static("true"));
        }
        if self.wanted.has(Header::XRemaining)
            && let Ok(Some(theirs)) = headers.try_insert(REMAINING, number(self.remaining))
            && is_below(&theirs, self.remaining)
        {
            return set(headers, REMAINING, theirs);
        }
        if self.wanted.has(Header::XLimit) {
            set(headers, LIMIT, number(self.capacity));
        }
        if self.wanted.has(Header::XReset) {
            set(headers, RESET, number(self.reset));
        }
        if let Some([state, policy]) = self.fields.take().and_then(Fields::into_values) {
            if self.wanted.has(Header::RateLimit) {
                set(headers, RATELIMIT, state);
            }
            if self.wanted.has(Header::RateLimitPolicy) {
                set(headers, POLICY, policy);
            }
        }
    }
}

/// A response with no room for another header goes without.
#[inline(always)]
fn set(headers: &mut HeaderMap, name: HeaderName, value: HeaderValue) {
    let _ = headers.try_insert(name, value);
}

fn is_below(theirs: &HeaderValue, ours: u64) -> bool {
    theirs.to_str().is_ok_and(|text| text.parse().is_ok_and(|theirs: u64| theirs < ours))
}
