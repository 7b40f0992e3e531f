//! What a limiter keeps beside its usage, under the same lock.

use std::collections::BTreeMap;

use super::desk::{Desk, Usage};
use super::line::{Line, Wakers};
use crate::algorithm::{Ask, Now};
use crate::table::Digest;
use crate::{Decision, Limit, Limits};

/// The limits, and whatever sets some keys apart.
pub(super) struct Terms {
    limits: Limits,
    /// `None` while the limits alone decide for every key, so that the usual decision tests one pointer.
    special: Option<Box<Special>>,
}

#[derive(Default)]
struct Special {
    own_limits: BTreeMap<Digest, Limits>,
    /// Only those that are in use.
    lines: BTreeMap<Digest, Line>,
}

impl Special {
    #[cold]
    fn plain<'a>(&'a self, key: Digest, usual: &'a Limits) -> Option<&'a [Limit]> {
        let limits = self.own_limits.get(&key).unwrap_or(usual);
        (!limits.iter().any(Limit::is_concurrency) && !self.lines.contains_key(&key))
            .then_some(limits)
    }
}

impl Terms {
    pub(super) fn new(limits: Limits) -> Self {
        let mut terms = Self { limits, special: None };
        terms.review();
        terms
    }

    pub(super) fn limits(&self) -> &Limits {
        &self.limits
    }

    /// The one rate that decides for every key, if it is that simple.
    #[inline(always)]
    pub(super) fn sole(&self) -> Option<&Limit> {
        let [limit] = &*self.limits else { return None };
        self.special.is_none().then_some(limit)
    }

    /// The limits of `key`, if they alone decide: all are rates, and it has no line.
    #[inline(always)]
    pub(super) fn plain(&self, key: Digest) -> Option<&[Limit]> {
        match &self.special {
            None => Some(&self.limits),
            Some(special) => special.plain(key, &self.limits),
        }
    }

    /// A check when the terms are not [plain](Self::plain).
    #[cold]
    pub(super) fn check(
        &mut self,
        key: Digest,
        now: Now,
        usage: &mut dyn Usage,
        ask: Ask,
    ) -> Decision {
        self.serve(key, now, usage, &mut Wakers::default(), |desk| desk.check(ask))
    }

    /// Runs `work` at the desk of `key`. The caller drops `wakers` after unlocking.
    pub(super) fn serve<R>(
        &mut self,
        key: Digest,
        now: Now,
        usage: &mut dyn Usage,
        wakers: &mut Wakers,
        work: impl FnOnce(&mut Desk<'_>) -> R,
    ) -> R {
        let (own_limits, kept) = match self.special.as_deref_mut() {
            Some(special) => (special.own_limits.get(&key), special.lines.get_mut(&key)),
            None => (None, None),
        };
        let (limits, was_kept) = (own_limits.unwrap_or(&self.limits), kept.is_some());
        let mut fresh = Line::default();
        let line = kept.unwrap_or(&mut fresh);
        let result = work(&mut Desk { key, now, limits, line, usage, wakers });
        match (was_kept, line.is_in_use()) {
            (false, true) => _ = self.special().lines.insert(key, fresh),
            (true, false) => {
                self.special().lines.remove(&key);
                self.review();
            }
            _ => {}
        }
        result
    }

    pub(super) fn set_limits(
        &mut self,
        limits: Limits,
        now: Now,
        usage: &mut dyn Usage,
        wakers: &mut Wakers,
    ) {
        if let Some(Special { own_limits, lines }) = self.special.as_deref_mut() {
            for (&key, line) in lines.iter_mut().filter(|(key, _)| !own_limits.contains_key(key)) {
                Desk { key, now, limits: &self.limits, line, usage, wakers }.recall_turns();
            }
        }
        self.limits = limits;
        self.review();
    }

    pub(super) fn set_own_limits(
        &mut self,
        key: Digest,
        limits: Option<Limits>,
        now: Now,
        usage: &mut dyn Usage,
        wakers: &mut Wakers,
    ) {
        self.serve(key, now, usage, wakers, |desk| desk.recall_turns());
        match limits {
            Some(limits) => self.special().own_limits.insert(key, limits),
            None => self.special().own_limits.remove(&key),
        };
        self.review();
    }

    fn special(&mut self) -> &mut Special {
        self.special.get_or_insert_default()
    }

    /// Keeps `special` exactly as long as it is needed.
    fn review(&mut self) {
        if self.limits.iter().any(Limit::is_concurrency) {
            self.special();
        } else {
            self.special.take_if(|it| it.own_limits.is_empty() && it.lines.is_empty());
        }
    }
}
