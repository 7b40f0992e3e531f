//! The sliding window: a log of permits, each of which counts for one period.
//!
//! Permits granted in one slice of the clock share an entry and leave with its newest. That can
//! only keep a permit longer, by less than a slice, so the window is never over its count.

use std::num::NonZeroU64;

use thin_vec::ThinVec;

use super::{Ask, CEILING};
use crate::{Decision, Outcome, Slices};

/// A sliding window's settings.
#[derive(Clone, Debug, PartialEq)]
pub struct SlidingWindow {
    count: u64,
    period: u64,
    slice: NonZeroU64,
    slices: Slices,
}

impl SlidingWindow {
    pub(crate) fn new(count: u64, period: u64, slices: Slices) -> Self {
        let slice = match slices {
            Slices::Count(slices) if count > slices.into() => period.div_ceil(slices.max(1).into()),
            _ => 1,
        };
        Self { count, period, slice: NonZeroU64::new(slice).unwrap_or(NonZeroU64::MIN), slices }
    }

    /// The permits in a period.
    #[inline(always)]
    pub fn count(&self) -> u64 {
        self.count
    }

    /// How long a permit counts.
    pub fn period(&self) -> u64 {
        self.period
    }

    /// The length of a slice. Slices begin at its multiples.
    pub fn slice(&self) -> u64 {
        self.slice.get()
    }

    pub(crate) fn slices(&self) -> Slices {
        self.slices
    }

    #[inline(always)]
    pub(crate) fn decide(&self, log: &mut Log, now: u64, ask: Ask) -> Decision {
        let oldest = log.oldest_at(now);
        let mut used = log.permits_from(oldest);
        let outcome = ask.against(used, self.count);
        let mut retry = 0;
        if outcome == Outcome::Refused {
            retry =
                log.time_to_free(oldest, used + ask.judged_cost() - self.count).saturating_sub(now);
        } else if outcome == Outcome::Allowed && ask.spends() {
            let permits = ask.cost.min(CEILING - used);
            let leaves = now + self.period;
            log.record(oldest, leaves, permits, |newest| self.in_one_slice(newest, leaves));
            used += permits;
        }
        let reset = if used > 0 { log.idle_at().saturating_sub(now) } else { 0 };
        Decision::new(outcome, retry, self.count.saturating_sub(used), reset)
    }

    /// Whether a charge at `now` needs no more memory than `log` has.
    #[inline(always)]
    pub(crate) fn fits(&self, log: &Log, now: u64) -> bool {
        log.has_room() || self.in_one_slice(log.idle_at(), now + self.period) && log.idle_at() > now
    }

    /// Decides on a log of one entry. `None`, with nothing changed, if it would need a second.
    #[inline(always)]
    pub(crate) fn decide_lone(
        &self,
        (leaves, permits): (&mut u64, &mut u64),
        now: u64,
        ask: Ask,
    ) -> Option<Decision> {
        let mut used = if *leaves > now { *permits } else { 0 };
        let outcome = ask.against(used, self.count);
        if outcome == Outcome::Allowed && ask.spends() {
            if used > 0 && !self.in_one_slice(*leaves, now + self.period) {
                return None;
            }
            used += ask.cost.min(CEILING - used);
            (*leaves, *permits) = ((now + self.period).max(*leaves), used);
        }
        let reset = if used > 0 { *leaves - now } else { 0 };
        let retry = if outcome == Outcome::Refused { reset } else { 0 };
        Some(Decision::new(outcome, retry, self.count.saturating_sub(used), reset))
    }

    /// Whether the permits that leave at these times were granted in one slice, or out of order.
    #[inline(always)]
    fn in_one_slice(&self, earlier: u64, later: u64) -> bool {
        let apart = later.saturating_sub(earlier);
        apart == 0 || apart < self.slice.get() && apart <= (later - self.period) % self.slice
    }
}

/// When permits leave a sliding window.
///
/// It is one pointer wide, to fit the key table. So the first entry is a header, which holds the
/// index of the oldest entry in `leaves` and the running total before the second in `total`.
#[derive(Clone, Debug, Default)]
pub struct Log(ThinVec<Entry>);

#[derive(Clone, Copy, Debug)]
struct Entry {
    leaves: u64,
    /// The permits of this entry and all before it, wrapping.
    total: u64,
}

impl Log {
    /// The [`heap_bytes`](Self::heap_bytes) of a new log, which has room for two entries.
    pub(crate) const LEAST_BYTES: usize = 5 * size_of::<Entry>();

    /// Each entry's time of leaving and permits, oldest first. Some may have left already.
    pub fn entries(&self) -> impl Iterator<Item = (u64, u64)> + '_ {
        let from_before_oldest = self.0.get(self.oldest() - 1..).unwrap_or_default();
        from_before_oldest
            .windows(2)
            .map(|pair| (pair[1].leaves, pair[1].total.wrapping_sub(pair[0].total)))
    }

    /// Its entry, if it has exactly one.
    pub(crate) fn lone_entry(&self) -> Option<(u64, u64)> {
        self.entries().next().filter(|_| self.0.len() == self.oldest() + 1)
    }

    /// When the last permit leaves.
    #[inline(always)]
    pub fn idle_at(&self) -> u64 {
        if let [_header, .., newest] = self.0[..] { newest.leaves } else { 0 }
    }

    pub(crate) fn used(&self, now: u64) -> u64 {
        self.permits_from(self.oldest_at(now))
    }

    /// Whether one more entry needs no more memory.
    #[inline(always)]
    fn has_room(&self) -> bool {
        self.0.len() < self.0.capacity()
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        // The vector's own header and the allocator's take about an entry each.
        (self.0.capacity() + 2) * size_of::<Entry>()
    }

    #[inline(always)]
    fn oldest(&self) -> usize {
        self.0.first().map_or(1, |header| header.leaves as usize)
    }

    /// The index of the oldest entry that has not left.
    #[inline(always)]
    fn oldest_at(&self, now: u64) -> usize {
        self.search(self.oldest(), |entry| entry.leaves <= now)
    }

    /// The first index from `start` on that is not `passed`. It is nearly always one of the next two.
    #[inline(always)]
    fn search(&self, start: usize, passed: impl Fn(&Entry) -> bool) -> usize {
        match self.0.get(start..).unwrap_or_default() {
            [_, second, rest @ ..] if passed(second) => start + 2 + rest.partition_point(passed),
            [first, ..] if passed(first) => start + 1,
            _ => start,
        }
    }

    #[inline(always)]
    fn total_before(&self, index: usize) -> u64 {
        self.0.get(index.wrapping_sub(1)).map_or(0, |entry| entry.total)
    }

    #[inline(always)]
    fn permits_from(&self, index: usize) -> u64 {
        self.total_before(self.0.len()).wrapping_sub(self.total_before(index))
    }

    /// When `permits` will have left, counting from the entry `oldest`.
    fn time_to_free(&self, oldest: usize, permits: u64) -> u64 {
        let before = self.total_before(oldest);
        let index = self.search(oldest, |entry| entry.total.wrapping_sub(before) < permits);
        self.0.get(index).map_or(0, |entry| entry.leaves)
    }

    /// Forgets what precedes `oldest`, and adds permits to the newest entry if they `join` it.
    #[inline(always)]
    fn record(
        &mut self,
        mut oldest: usize,
        leaves: u64,
        permits: u64,
        join: impl FnOnce(u64) -> bool,
    ) {
        let total = self.total_before(self.0.len()).wrapping_add(permits);
        match self.0.get_mut(oldest..).and_then(<[Entry]>::last_mut) {
            Some(newest) if join(newest.leaves) => {
                *newest = Entry { leaves: leaves.max(newest.leaves), total }
            }
            _ => {
                if !self.has_room() {
                    self.make_room(oldest);
                    oldest = 1;
                }
                self.0.push(Entry { leaves, total });
            }
        }
        self.0[0].leaves = oldest as u64;
    }

    /// Moves the entries from `oldest` on to the front, in a vector half as long again.
    #[inline(never)]
    fn make_room(&mut self, oldest: usize) {
        let header = Entry { leaves: 1, total: self.total_before(oldest) };
        let live = self.0.len().saturating_sub(oldest);
        let wanted = live + live / 2 + 3;
        if (wanted - live / 4..=wanted * 4).contains(&self.0.capacity()) {
            self.0.drain(1..oldest);
            self.0[0] = header;
        } else {
            let mut entries = ThinVec::with_capacity(wanted);
            entries.push(header);
            entries.extend_from_slice(self.0.get(oldest..).unwrap_or_default());
            self.0 = entries;
        }
    }

    /// Takes up to `permits` out of the entry that holds those which leave at `leaves`.
    pub(super) fn remove(&mut self, leaves: u64, permits: u64) {
        let index = self.search(self.oldest(), |entry| entry.leaves < leaves);
        let Some(entry) = self.0.get(index) else { return };
        let permits = permits.min(entry.total.wrapping_sub(self.total_before(index)));
        self.0[index..]
            .iter_mut()
            .for_each(|entry| entry.total = entry.total.wrapping_sub(permits));
        while self.0.len() > self.oldest() && self.permits_from(self.0.len() - 1) == 0 {
            self.0.pop();
        }
        if self.0.len() == self.oldest() {
            *self = Self::default();
        }
    }

    /// Takes out the newest `permits` that have not left.
    pub(super) fn remove_newest(&mut self, now: u64, mut permits: u64) {
        while permits > 0 && self.idle_at() > now {
            let taken = permits.min(self.permits_from(self.0.len() - 1));
            self.remove(self.idle_at(), taken);
            permits -= taken;
        }
    }

    /// Halves its memory by making every other entry leave with the next.
    pub(crate) fn coarsen(&mut self) {
        let entries: Vec<_> = self.entries().collect();
        let merged = entries
            .chunks(2)
            .map(|pair| pair.iter().fold((0, 0), |(_, sum), &(leaves, n)| (leaves, sum + n)));
        *self = merged.collect();
    }
}

/// Builds a log from what [`Log::entries`] gave.
impl FromIterator<(u64, u64)> for Log {
    fn from_iter<I: IntoIterator<Item = (u64, u64)>>(entries: I) -> Self {
        let (mut log, mut room) = (Self::default(), CEILING);
        for (leaves, permits) in entries {
            let permits = permits.min(room);
            log.record(1, leaves, permits, |newest| newest >= leaves);
            room -= permits;
        }
        log
    }
}

impl PartialEq for Log {
    fn eq(&self, other: &Self) -> bool {
        self.entries().eq(other.entries())
    }
}

impl Eq for Log {}
