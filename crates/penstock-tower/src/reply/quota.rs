//! The headers that tell a client where it stands.

use std::io::Write;

use http::header::{Entry, HeaderMap, HeaderName, HeaderValue};
use penstock::{Decision, Limit};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use smallvec::SmallVec;

use super::{retry_seconds, seconds_up};

const RATELIMIT: HeaderName = HeaderName::from_static("ratelimit");
const POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
const LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
const REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
const RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");
const DEGRADED: HeaderName = HeaderName::from_static("penstock-degraded");

/// Proxies refuse a response whose head is too long, so only this many limits are listed.
const MOST_LISTED: usize = 8;
/// What a Structured Field can hold: integers of 15 digits, and strings of plain ASCII.
const LARGEST_INTEGER: u64 = 999_999_999_999_999;
const NOT_IN_STRING: &AsciiSet = &CONTROLS.add(b'"').add(b'\\').add(b'%');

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

    fn has(self, header: Header) -> bool {
        self.0 & 1 << header as u8 != 0
    }
}

/// A limit, and the name that clients know it by.
#[derive(Clone, Copy)]
pub(crate) struct Named<'a> {
    pub(crate) name: &'a str,
    pub(crate) limit: &'a Limit,
}

impl PartialEq for Named<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.limit.identity() == other.limit.identity() && self.name == other.name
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
    state: Option<HeaderValue>,
    policy: Option<HeaderValue>,
}

impl Quota {
    #[inline]
    pub(crate) fn new<'a>(
        wanted: HeaderSet,
        decision: Decision,
        governing: Named<'a>,
        applied: impl Iterator<Item = Named<'a>>,
    ) -> Self {
        let (remaining, capacity) = (decision.remaining(), governing.limit.capacity());
        // A held request's response is sent after its wait.
        let reset = seconds_up(decision.reset().saturating_sub(decision.wait()));
        let (mut state, mut policy) = (None, None);
        if wanted.has(Header::RateLimit) || wanted.has(Header::RateLimitPolicy) {
            let listed = distinct(governing, applied);
            // The window may not outlast `Retry-After`.
            let window = decision.retry_after().map_or(reset, retry_seconds);
            state = state_field(governing, &listed, remaining, window);
            policy = policy_field(&listed);
        }
        Self { wanted, degraded: decision.is_degraded(), capacity, remaining, reset, state, policy }
    }

    /// For an answer that no limit gave, because the store was away.
    #[cfg(feature = "policy")]
    pub(crate) fn unknown() -> Self {
        let wanted = HeaderSet::of([]);
        Self {
            wanted,
            degraded: true,
            capacity: 0,
            remaining: 0,
            reset: 0,
            state: None,
            policy: None,
        }
    }

    /// Adds the headers, unless a limiter further in has already reported less left.
    #[inline]
    pub(crate) fn write(self, headers: &mut HeaderMap) {
        if self.degraded {
            set(headers, DEGRADED, HeaderValue::from_static("true"));
        }
        if self.wanted.has(Header::XRemaining) {
            match headers.try_entry(REMAINING) {
                Ok(Entry::Vacant(entry)) => drop(entry.try_insert(self.remaining.into())),
                Ok(Entry::Occupied(theirs)) if is_below(theirs.get(), self.remaining) => return,
                Ok(Entry::Occupied(mut theirs)) => drop(theirs.insert(self.remaining.into())),
                Err(_) => return,
            }
        }
        if self.wanted.has(Header::XLimit) {
            set(headers, LIMIT, self.capacity.into());
        }
        if self.wanted.has(Header::XReset) {
            set(headers, RESET, self.reset.into());
        }
        if let Some(state) = self.state.filter(|_| self.wanted.has(Header::RateLimit)) {
            set(headers, RATELIMIT, state);
        }
        if let Some(policy) = self.policy.filter(|_| self.wanted.has(Header::RateLimitPolicy)) {
            set(headers, POLICY, policy);
        }
    }
}

/// A response with no room for another header goes without.
#[inline]
fn set(headers: &mut HeaderMap, name: HeaderName, value: HeaderValue) {
    let _ = headers.try_insert(name, value);
}

fn is_below(theirs: &HeaderValue, ours: u64) -> bool {
    theirs.to_str().is_ok_and(|text| text.parse().is_ok_and(|theirs: u64| theirs < ours))
}

/// The limits to list, each once, and the governing one among them.
fn distinct<'a>(
    governing: Named<'a>,
    applied: impl Iterator<Item = Named<'a>>,
) -> SmallVec<[Named<'a>; MOST_LISTED]> {
    let mut listed = SmallVec::new();
    for named in applied {
        if listed.len() < MOST_LISTED && !listed.contains(&named) {
            listed.push(named);
        }
    }
    if !listed.contains(&governing) {
        listed.pop();
        listed.push(governing);
    }
    listed
}

fn state_field(
    governing: Named<'_>,
    listed: &[Named<'_>],
    remaining: u64,
    window: u64,
) -> Option<HeaderValue> {
    let mut field = Field::default();
    field.item(governing, listed);
    // Draft 12 renamed `r` and `t` to `a` and `w`. Readers skip the pair they do not know.
    field.parameter(b";r=", remaining);
    field.parameter(b";t=", window);
    field.parameter(b";a=", remaining);
    field.parameter(b";w=", window);
    field.finish()
}

fn policy_field(listed: &[Named<'_>]) -> Option<HeaderValue> {
    let mut field = Field::default();
    for &named in listed {
        field.item(named, listed);
        if let Some((count, seconds)) = whole_rate(named.limit) {
            field.parameter(b";q=", count);
            field.parameter(b";w=", seconds);
        } else {
            field.parameter(b";q=", named.limit.capacity());
            field.0.extend_from_slice(br#";qu="concurrent-requests""#);
        }
    }
    field.finish()
}

/// The same rate as a whole count in whole seconds, which is all that the header can say.
fn whole_rate(limit: &Limit) -> Option<(u64, u64)> {
    let rate = limit.rate()?;
    let ((digits, decimals), period) = (rate.count().digits(), rate.period().length());
    if decimals == 0 && period.subsec_nanos() == 0 {
        return Some((digits, period.as_secs()));
    }
    let scale = 10_u128.pow(decimals.into());
    let (count, micros) = (u128::from(digits) * 1_000_000, period.as_micros() * scale);
    let common = greatest_common_divisor(count, micros).max(1);
    let narrow = |number: u128| u64::try_from(number / common).unwrap_or(u64::MAX);
    Some((narrow(count), narrow(micros)))
}

fn greatest_common_divisor(a: u128, b: u128) -> u128 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

/// A Structured Field list in the making.
#[derive(Default)]
struct Field(SmallVec<[u8; 256]>);

impl Field {
    /// Begins an item. Names may not repeat, so a rule's several limits add their periods.
    fn item(&mut self, named: Named<'_>, listed: &[Named<'_>]) {
        self.0.extend_from_slice(if self.0.is_empty() { b"\"" } else { b", \"" });
        for piece in utf8_percent_encode(named.name, NOT_IN_STRING) {
            self.0.extend_from_slice(piece.as_bytes());
        }
        if listed.iter().filter(|other| other.name == named.name).nth(1).is_some()
            && let Some(rate) = named.limit.rate()
        {
            let _ = write!(self.0, "/{}", rate.period());
        }
        self.0.push(b'"');
    }

    #[inline]
    fn parameter(&mut self, name: &[u8; 3], value: u64) {
        self.0.extend_from_slice(name);
        self.0.extend_from_slice(itoa::Buffer::new().format(value.min(LARGEST_INTEGER)).as_bytes());
    }

    fn finish(&self) -> Option<HeaderValue> {
        HeaderValue::from_bytes(&self.0).ok()
    }
}
