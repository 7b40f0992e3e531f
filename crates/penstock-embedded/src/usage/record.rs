//! The stored form of usage, in postcard's encoding. Changing it changes the file's format.

use penstock::Count;
use penstock::algorithm::{BucketState, Ledger, Level, Now, State, Warmth, Window};
use penstock::store::{Layout, Secret, Usage};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// What the records need to be understood.
pub(super) struct Header {
    pub(super) secret: Secret,
    pub(super) saved_at: Now,
    pub(super) layout: Layout,
}

#[derive(Serialize, Deserialize)]
struct Record {
    key: [u8; 12],
    rank: u16,
    state: Stored,
}

#[derive(Serialize, Deserialize)]
enum Stored {
    Unused,
    Bucket {
        full_at: u64,
        ticks: u64,
        count: (u64, u8),
        warmth: Option<[u64; 4]>,
        ledger: Option<[u64; 2]>,
    },
    Window {
        ends: u64,
        used: u64,
    },
    /// Each entry's time of leaving, less that of the one before, and its permits.
    Log(SmallVec<[(u64, u64); 8]>),
}

impl Header {
    pub(super) fn encode(&self) -> Result<Vec<u8>, redb::Error> {
        let Self { secret, saved_at: Now { steady, calendar }, layout } = self;
        let fields = (secret.0, steady, calendar, layout.max_memory, &layout.slots);
        postcard::to_stdvec(&fields).map_err(damage)
    }

    pub(super) fn decode(mut bytes: &[u8]) -> Result<Self, redb::Error> {
        let (secret, steady, calendar, max_memory, slots) = take(&mut bytes)?;
        let (saved_at, layout) = (Now { steady, calendar }, Layout { max_memory, slots });
        Ok(Self { secret: Secret(secret), saved_at, layout })
    }
}

/// Adds a record to a row.
pub(super) fn append(usage: &Usage, row: &mut Vec<u8>) {
    let record = Record { key: usage.key, rank: usage.rank, state: Stored::of(&usage.state) };
    // Neither a record nor a vector can fail.
    _ = postcard::to_io(&record, row);
}

/// The records in a row.
pub(super) fn decode(mut row: &[u8]) -> Result<Vec<Usage>, redb::Error> {
    let mut usages = Vec::with_capacity(row.len() / 24);
    while !row.is_empty() {
        let Record { key, rank, state } = take(&mut row)?;
        let state = state.into_state().ok_or_else(|| damage("a count is out of range"))?;
        usages.push(Usage { key, rank, state });
    }
    Ok(usages)
}

fn take<T: DeserializeOwned>(bytes: &mut &[u8]) -> Result<T, redb::Error> {
    let (value, rest) = postcard::take_from_bytes(bytes).map_err(damage)?;
    *bytes = rest;
    Ok(value)
}

fn damage(cause: impl std::fmt::Display) -> redb::Error {
    redb::Error::Corrupted(format!("its usage cannot be read: {cause}"))
}

impl Stored {
    fn of(state: &State) -> Self {
        match state {
            State::Unused | State::Held(_) => Self::Unused,
            State::Bucket(BucketState { level, warmth, ledger }) => Self::Bucket {
                full_at: level.full_at,
                ticks: level.ticks,
                count: level.count.digits(),
                warmth: warmth.map(|it| [it.coldness, it.ticks, it.cools_at, it.cold_at]),
                ledger: ledger.map(|it| [it.since, it.charged]),
            },
            &State::Window(Window { ends, used }) => Self::Window { ends, used },
            State::Log(log) => {
                let mut before = 0;
                let step = |(leaves, permits): (u64, u64)| {
                    (leaves.wrapping_sub(std::mem::replace(&mut before, leaves)), permits)
                };
                Self::Log(log.entries().map(step).collect())
            }
        }
    }

    fn into_state(self) -> Option<State> {
        Some(match self {
            Self::Unused => State::Unused,
            Self::Bucket { full_at, ticks, count, warmth, ledger } => State::Bucket(BucketState {
                level: Level { full_at, ticks, count: Count::decimal(count.0, count.1)? },
                warmth: warmth.map(|[coldness, ticks, cools_at, cold_at]| Warmth {
                    coldness,
                    ticks,
                    cools_at,
                    cold_at,
                }),
                ledger: ledger.map(|[since, charged]| Ledger { since, charged }),
            }),
            Self::Window { ends, used } => State::Window(Window { ends, used }),
            Self::Log(steps) => {
                let mut leaves = 0_u64;
                let entry = |(step, permits)| {
                    leaves = leaves.wrapping_add(step);
                    (leaves, permits)
                };
                State::Log(steps.into_iter().map(entry).collect())
            }
        })
    }
}
