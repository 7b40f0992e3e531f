//! Either limiter, for code that serves both.

use std::borrow::Cow;

use super::desk::Desk;
use crate::algorithm::Ask;
use crate::table::Digest;
use crate::{Clock, Decision, KeyedLimiter, Limiter};

/// One count: a limiter's, or one key's.
#[derive(Clone)]
pub(super) enum Target<'a> {
    Single(Cow<'a, Limiter>),
    Keyed(Cow<'a, KeyedLimiter>, Digest),
}

impl<'a> Target<'a> {
    #[inline(always)]
    pub(super) fn single(limiter: &'a Limiter) -> Self {
        Self::Single(Cow::Borrowed(limiter))
    }

    #[inline(always)]
    pub(super) fn keyed(limiter: &'a KeyedLimiter, key: Digest) -> Self {
        Self::Keyed(Cow::Borrowed(limiter), key)
    }

    pub(super) fn into_owned(self) -> Target<'static> {
        match self {
            Self::Single(limiter) => Target::Single(Cow::Owned(limiter.into_owned())),
            Self::Keyed(limiter, key) => Target::Keyed(Cow::Owned(limiter.into_owned()), key),
        }
    }

    #[inline(always)]
    pub(super) fn decide_if_plain(&self, ask: Ask) -> Option<Decision> {
        match self {
            Self::Single(limiter) => limiter.decide_if_plain(ask),
            Self::Keyed(limiter, key) => limiter.decide_if_plain(*key, ask),
        }
    }

    /// Runs `work` under the lock.
    pub(super) fn serve<R>(&self, work: impl FnOnce(&mut Desk<'_>) -> R) -> R {
        match self {
            Self::Single(limiter) => limiter.serve(work),
            Self::Keyed(limiter, key) => limiter.serve(*key, work),
        }
    }

    pub(super) fn clock(&self) -> &Clock {
        match self {
            Self::Single(limiter) => limiter.clock(),
            Self::Keyed(limiter, _) => limiter.clock(),
        }
    }
}
