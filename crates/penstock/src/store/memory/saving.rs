//! What another store needs to keep a [`MemoryStore`] somewhere that lasts.
//!
//! The store is read a part at a time, and a few keys under each taking of a lock, so that
//! decisions go on meanwhile.

use super::MemoryStore;
use crate::table::{BATCH, Digest, Layout, Usage, distinct};

impl MemoryStore {
    /// Has it note which keys change from now on, for [`Self::take_changes`].
    pub fn note_changes(&self) {
        self.table.each_shard().for_each(|mut locked| _ = locked.extra.get_or_insert_default());
    }

    /// How many parts it has. They are numbered from zero.
    pub fn parts(&self) -> usize {
        self.table.shard_count()
    }

    /// Hands out the usage in `part` that has changed since the last call.
    ///
    /// Returns false if keys came and went too fast to be noted. Only [`Self::each_usage`] can then
    /// tell what the part holds.
    pub fn take_changes(&self, part: usize, each: impl FnMut(&Usage)) -> bool {
        let changes = self.table.lock(part % self.parts()).extra.as_mut().map(|it| it.take());
        changes.flatten().map(|keys| self.hand_out(keys, each)).is_some()
    }

    /// Hands out all the usage in `part`.
    pub fn each_usage(&self, part: usize, each: impl FnMut(&Usage)) {
        let now = self.clock.now();
        let mut locked = self.table.lock(part % self.parts());
        locked.shard.advance_to(now);
        let keys = locked.shard.lasting_keys();
        drop(locked);
        self.hand_out(keys, each);
    }

    /// How its memory is divided now.
    pub fn layout(&self) -> Layout {
        self.table.layout()
    }

    /// Prepares an empty store for the usage of one that had this layout.
    pub fn lay_out(&self, layout: &Layout) {
        self.table.lay_out(layout);
    }

    /// Takes back usage that a store with the same secret and time lines handed out. Later usage
    /// of a key replaces earlier. Returns how many found no room.
    pub fn restore(&self, usages: Vec<Usage>) -> usize {
        self.table.restore(usages, self.clock.now())
    }

    /// The keys are all of one part.
    fn hand_out(&self, mut keys: Vec<Digest>, mut each: impl FnMut(&Usage)) {
        distinct(&mut keys);
        let mut copies = Vec::new();
        for keys in keys.chunks(BATCH) {
            keys.iter().for_each(|&key| _ = self.table.prefetch(key));
            let locked = self.table.lock(self.table.shard_of(keys[0]));
            copies.extend(keys.iter().map(|&key| locked.shard.usage(key)));
            drop(locked);
            copies.drain(..).for_each(|usage| each(&usage));
        }
    }
}
