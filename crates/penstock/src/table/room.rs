//! How a shard grows, shrinks and stays within the table's memory.

use super::slot::Record;
use super::slots::{SLOT_BYTES, home};
use super::{Digest, Shard};
use crate::algorithm::{Older, State};

/// An idle key stays this long, since a client that pauses between requests will be back.
const GRACE: u64 = 2_000_000;
/// The key to evict is the best of this many slots, or failing that the first in [`FAR`].
const NEAR: usize = 32;
const FAR: usize = 256;
/// The most keys that one call evicts.
const MOST_EVICTIONS: usize = 8;
/// Up to this many keys a shard is kept sparse, which is quicker and costs little.
const FEW: usize = 1024;
/// The most slots of a sparse shard.
pub(super) const SPARSE: usize = FEW * 3;

/// The fewest slots of a shard. In a small table, a key is then nearly always where its search begins.
const LEAST: usize = 64;

/// The slots to give `keys`: few enough that a key of a large table costs under 64 bytes.
fn capacity_for(keys: usize) -> usize {
    if keys < FEW { (keys * 3).max(LEAST) } else { (keys * 15 / 8).max(SPARSE + 1) }
}

impl Shard {
    /// Whether there is, or could be, room for a new key. Only if it will be `used` is room made.
    pub(super) fn make_room(&mut self, key: Digest, used: bool) -> bool {
        if self.is_crowded() && self.may_grow() {
            self.resize();
        }
        if !self.is_full() {
            return true;
        }
        if !used {
            return self.victim(key).is_some();
        }
        self.evict_while(key, Self::is_full)
    }

    /// Makes room for a saved key. A shard that is only crowded stays as it was laid out, since it
    /// would take the memory of the logs that are yet to be restored.
    pub(super) fn make_room_to_restore(&mut self, key: Digest) -> bool {
        !self.is_full() || self.make_room(key, true)
    }

    /// Counts the bytes by which `key`'s state has `grown`, and makes up for them. False if its log
    /// had to lose precision for that.
    #[inline(always)]
    pub(super) fn absorb(&mut self, key: Digest, grown: isize) -> bool {
        grown == 0 || self.fit_after_growth(key, grown)
    }

    #[cold]
    fn fit_after_growth(&mut self, key: Digest, grown: isize) -> bool {
        self.count_heap(grown);
        if grown < 0 || self.evict_while(key, |shard| shard.shared.is_over(0)) {
            return true;
        }
        let Some(index) = self.slots.find(key) else { return true };
        let record = self.slots.take(index);
        let (full, before) = (record.slot.full(), record.heap_bytes());
        let (mut state, spare) = record.unpack();
        let coarsened = if let State::Log(log) = &mut state { log.coarsen() } else { false };
        let record = Record::new(key, state, full, spare);
        self.count_heap(record.heap_bytes() as isize - before as isize);
        self.slots.put(index, record);
        !coarsened
    }

    /// Drops the long idle keys among `steps` slots from `start` on. Returns where to go on, or
    /// `None` at the end of the shard.
    pub(super) fn sweep(&mut self, start: usize, steps: usize) -> Option<usize> {
        let end = self.slots.capacity().min(start + steps);
        for index in start..end {
            while self.slots[index].is_idle(self.now, GRACE) {
                self.remove(index);
            }
        }
        if end < self.slots.capacity() {
            return Some(end);
        }
        if self.slots.capacity() > capacity_for(self.slots.len()) * 2 {
            self.resize();
        }
        None
    }

    pub(super) fn remove(&mut self, index: usize) {
        let freed = self.slots.remove(index).heap_bytes();
        self.count_heap(-(freed as isize));
    }

    pub(super) fn count_heap(&mut self, grown: isize) {
        if grown != 0 {
            self.heap_bytes = self.heap_bytes.wrapping_add_signed(grown);
            self.shared.count_bytes(grown);
        }
    }

    fn is_crowded(&self) -> bool {
        let (keys, capacity) = (self.slots.len(), self.slots.capacity());
        if keys < FEW { keys * 2 >= capacity } else { keys * 4 >= capacity * 3 }
    }

    fn is_full(&self) -> bool {
        self.slots.len() * 4 >= self.slots.capacity() * 3 || self.shared.is_over(0)
    }

    /// Whether memory allows more slots, and the logs of the keys that would fill them.
    fn may_grow(&self) -> bool {
        let more_slots = capacity_for(self.slots.len()).saturating_sub(self.slots.capacity());
        self.slots.capacity() == 0
            || !self.shared.is_over(more_slots * SLOT_BYTES + self.heap_bytes / 2)
    }

    /// Fits the slots to the keys, less those that are long idle.
    fn resize(&mut self) {
        let kept = self.slots.iter().filter(|slot| !slot.is_idle(self.now, GRACE)).count();
        self.resize_to(capacity_for(kept));
    }

    /// Moves the keys that are not long idle to `capacity` slots, which must be more.
    pub(super) fn resize_to(&mut self, capacity: usize) {
        let (now, before) = (self.now, self.slots.capacity());
        let mut freed = 0;
        self.slots.rebuild(capacity, |record| {
            let is_idle = record.slot.is_idle(now, GRACE);
            freed += if is_idle { record.heap_bytes() } else { 0 };
            !is_idle
        });
        self.count_heap(-(freed as isize));
        self.shared.count_bytes((capacity as isize - before as isize) * SLOT_BYTES as isize);
        self.shared.publish(self.index, self.slots.address(), capacity);
    }

    /// Evicts neighbours of `key` while the shard is `tight`. False if it still is.
    pub(super) fn evict_while(&mut self, key: Digest, tight: impl Fn(&Self) -> bool) -> bool {
        for _ in 0..MOST_EVICTIONS {
            if !tight(self) {
                return true;
            }
            let Some(index) = self.victim(key) else { return false };
            if !self.slots[index].is_idle(self.now, 0) {
                self.shared.count_eviction();
            }
            self.remove(index);
        }
        !tight(self)
    }

    /// An idle key near `key`, or else the one that has used least of its limit. Looking near the
    /// newcomer keeps the load even, and the sample out of any client's hands.
    fn victim(&self, key: Digest) -> Option<usize> {
        let mut least: Option<(f32, usize)> = None;
        let (mut index, none) = (home(key, self.slots.capacity()), Older::default());
        for seen in 0..FAR.min(self.slots.capacity()) {
            if seen >= NEAR && least.is_some() {
                break;
            }
            let slot = &self.slots[index];
            // The other limits of the same key share its place, and may be about to be charged.
            if slot.key().is_some_and(|other| other.place != key.place) {
                if slot.is_idle(self.now, 0) {
                    return Some(index);
                }
                if let Some(share) = slot
                    .share_used(self.slots.older(index).unwrap_or(&none), self.now)
                    .filter(|&share| least.is_none_or(|least| share < least.0))
                {
                    least = Some((share, index));
                }
            }
            index = self.slots.after(index);
        }
        least.map(|(_, index)| index)
    }
}
