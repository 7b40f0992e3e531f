//! What the table keeps of a key.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};

use xxhash_rust::xxh3::{SecretInput, xxh3_128_with_secret_input};

use crate::Limit;

/// 96 secretly keyed bits. Nobody can aim at a collision, and chance makes none in practice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Digest {
    /// Its low bits choose the shard and its high bits the slot.
    pub(crate) place: u64,
    pub(crate) check: u32,
}

impl Digest {
    /// The digest of this key's state for `limit`. It has the same place, so that one lock and one
    /// trip to memory serve all the limits of a key.
    #[inline(always)]
    pub(crate) fn of(self, limit: &Limit) -> Self {
        Self { place: self.place, check: self.check ^ limit.identity }
    }
}

/// Bytes that only this process knows.
pub(crate) fn random_bytes<const N: usize>() -> [u8; N] {
    // The standard library keys this hasher from the operating system's randomness.
    let random = RandomState::new();
    std::array::from_fn(|index| random.hash_one(index) as u8)
}

/// Makes digests for a table that never leaves this process.
pub(crate) struct KeyHasher {
    secret: SecretInput<[u8; 136]>,
    multiplier: u128,
    end_of_text: u128,
}

impl KeyHasher {
    pub(crate) fn random() -> Self {
        let number = || u128::from_le_bytes(random_bytes());
        Self {
            secret: SecretInput::new(random_bytes()),
            multiplier: number() | 1,
            end_of_text: number(),
        }
    }

    /// Out of line, so that a key's own `hash` stays small enough to be inlined.
    #[inline(never)]
    fn piece(&self, bytes: &[u8]) -> u128 {
        xxh3_128_with_secret_input(bytes, &self.secret)
    }

    #[inline(always)]
    pub(crate) fn digest<K: Hash + ?Sized>(&self, key: &K) -> Digest {
        let mut chain = Chain { hasher: self, state: 0, after_piece: false };
        key.hash(&mut chain);
        Digest { place: chain.finish(), check: (chain.state >> 64) as u32 }
    }
}

/// Hashes each piece of a key by itself and chains the results, which needs no buffer. A key of one
/// string or number costs one hash and nothing more.
struct Chain<'a> {
    hasher: &'a KeyHasher,
    state: u128,
    after_piece: bool,
}

impl Hasher for Chain<'_> {
    /// Each step is one-to-one, so keys that differ in one piece differ in the state.
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) {
        let earlier = self.state.rotate_left(64).wrapping_mul(self.hasher.multiplier);
        self.state = earlier ^ self.hasher.piece(bytes);
        self.after_piece = true;
    }

    #[inline(always)]
    fn write_u8(&mut self, byte: u8) {
        // Every string ends with this byte.
        if byte == 0xff && self.after_piece {
            self.state ^= self.hasher.end_of_text;
        } else {
            self.write(&[byte]);
        }
        self.after_piece = false;
    }

    #[inline(always)]
    fn finish(&self) -> u64 {
        self.state as u64
    }
}
