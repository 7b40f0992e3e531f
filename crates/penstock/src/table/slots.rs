//! A hash table with linear probing, so that a key and its state come in one cache line.

use std::ops::{Index, IndexMut};

use super::Digest;
use super::slot::Slot;

/// Always has a vacant slot, unless it has no slots at all.
#[derive(Debug, Default)]
pub(super) struct Slots {
    slots: Box<[Slot]>,
    len: usize,
}

/// Where the search for `key` begins among `capacity` slots.
#[inline(always)]
pub(super) fn home(key: Digest, capacity: usize) -> usize {
    ((u128::from(key.place) * capacity as u128) >> 64) as usize
}

impl Slots {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(super) fn capacity(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn address(&self) -> usize {
        self.slots.as_ptr().addr()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter().filter(|slot| !matches!(slot, Slot::Vacant))
    }

    #[inline(always)]
    pub(super) fn after(&self, index: usize) -> usize {
        if index + 1 == self.capacity() { 0 } else { index + 1 }
    }

    #[inline(always)]
    pub(super) fn find(&self, key: Digest) -> Option<usize> {
        let mut index = home(key, self.capacity());
        while self.slots.get(index)?.key()? != key {
            index = self.after(index);
        }
        Some(index)
    }

    /// Adds a key that is not there. The caller has made room.
    pub(super) fn insert(&mut self, slot: Slot) {
        let Some(key) = slot.key() else { return };
        let mut index = home(key, self.capacity());
        while self.slots[index].key().is_some() {
            index = self.after(index);
        }
        self.slots[index] = slot;
        self.len += 1;
    }

    /// Takes a key out, and closes the hole so that no search stops short at it.
    pub(super) fn remove(&mut self, mut hole: usize) -> Slot {
        let removed = std::mem::take(&mut self.slots[hole]);
        self.len -= 1;
        let capacity = self.capacity();
        let distance =
            |from: usize, to: usize| if to >= from { to - from } else { to + capacity - from };
        let mut index = self.after(hole);
        while let Some(key) = self.slots[index].key() {
            if distance(home(key, capacity), index) >= distance(hole, index) {
                self.slots.swap(hole, index);
                hole = index;
            }
            index = self.after(index);
        }
        removed
    }

    /// Moves the keys to `capacity` slots, which must be more than it will `keep`.
    pub(super) fn rebuild(&mut self, capacity: usize, mut keep: impl FnMut(&Slot) -> bool) {
        let empty =
            Self { slots: std::iter::repeat_with(Slot::default).take(capacity).collect(), len: 0 };
        for slot in std::mem::replace(self, empty).slots {
            if keep(&slot) {
                self.insert(slot);
            }
        }
    }
}

impl Index<usize> for Slots {
    type Output = Slot;

    #[inline(always)]
    fn index(&self, index: usize) -> &Slot {
        &self.slots[index]
    }
}

impl IndexMut<usize> for Slots {
    #[inline(always)]
    fn index_mut(&mut self, index: usize) -> &mut Slot {
        &mut self.slots[index]
    }
}
