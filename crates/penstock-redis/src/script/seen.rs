//! The script's reply, and the answers that follow from it.

use penstock::algorithm::{
    Ask, BucketState, Effect, Ledger, Level, Mechanism, Now, Receipt, State, Warmth, Window,
};
use penstock::{Count, Decision, Limit};
use redis::Value;

use super::{Action, Step};

/// A key's state just before a step, and the time of that step.
#[derive(Clone, Debug, Default)]
pub(crate) struct Seen {
    state: State,
    now: Now,
}

impl Seen {
    /// The answer to `ask` with nothing charged.
    pub(crate) fn peek(&mut self, limit: &Limit, ask: Ask) -> Decision {
        limit.mechanism().decide(&mut self.state, self.now, ask.with(Effect::Peek))
    }

    /// The answer and the receipt of the charge that the script made.
    pub(crate) fn charge(&self, limit: &Limit, ask: Ask) -> (Decision, Receipt) {
        let mut state = self.state.clone();
        (limit.mechanism().decide(&mut state, self.now, ask), state.receipt(ask.cost, self.now))
    }

    /// The same state, `micros` later.
    pub(crate) fn after(&self, micros: u64) -> Self {
        let now = Now { steady: self.now.steady + micros, calendar: self.now.calendar + micros };
        Self { state: self.state.clone(), now }
    }
}

/// What one call of the script returned.
pub(crate) struct Reply {
    /// Redis's own clock, in microseconds.
    pub(crate) redis_time: u64,
    /// When the steps ran. `None` if the call was out of its time, and did nothing.
    now: Option<Now>,
    states: std::vec::IntoIter<Value>,
}

impl Reply {
    pub(crate) fn parse(value: Value) -> Option<Self> {
        let mut states = value.into_sequence().ok()?.into_iter();
        let Value::BulkString(header) = states.next()? else { return None };
        let now = numbers(&header).map(|[_, steady, calendar]| Now { steady, calendar });
        Some(Self { redis_time: numbers::<1>(&header)?[0], now, states })
    }

    pub(crate) fn has_run(&self) -> bool {
        self.now.is_some()
    }

    /// What the next step saw.
    pub(crate) fn next(&mut self, step: &Step) -> Option<Seen> {
        let state = match (self.states.next()?, &step.action) {
            (Value::BulkString(bytes), Action::Ask { limit, .. }) => decode(limit, &bytes)?,
            _ => State::Unused,
        };
        Some(Seen { state, now: self.now? })
    }
}

fn decode(limit: &Limit, bytes: &[u8]) -> Option<State> {
    if let Ok(short) = bytes.try_into() {
        return decode_short(limit, short);
    }
    Some(match limit.mechanism() {
        Mechanism::Bucket(_) => State::Bucket(decode_bucket(bytes)?),
        Mechanism::Fixed(_) => {
            numbers(bytes).map(|[ends, used]| State::Window(Window { ends, used }))?
        }
        Mechanism::Sliding(_) => {
            let entries = bytes.get(8..)?.chunks_exact(16).filter_map(numbers);
            State::Log(entries.map(|[leaves, permits]| (leaves, permits)).collect())
        }
        Mechanism::Concurrency(_) => numbers(bytes).map(|[held]| State::Held(held))?,
    })
}

fn decode_short(limit: &Limit, bytes: [u8; 12]) -> Option<State> {
    let ([time], [.., a, b, c, d]) = (numbers(&bytes)?, bytes);
    let permits = u32::from_le_bytes([a, b, c, d]).into();
    Some(match limit.mechanism() {
        Mechanism::Bucket(_) => {
            let [ticks, units] = [[a, b], [c, d]].map(|half| u16::from_le_bytes(half).into());
            State::Bucket(Level { full_at: time, ticks, count: Count::whole(units) }.into())
        }
        Mechanism::Fixed(_) => State::Window(Window { ends: time, used: permits }),
        Mechanism::Sliding(_) => State::Log([(time, permits)].into_iter().collect()),
        Mechanism::Concurrency(_) => return None,
    })
}

fn decode_bucket(bytes: &[u8]) -> Option<BucketState> {
    let [full_at, ticks, units] = numbers(bytes)?;
    let (&decimals, rest) = bytes.get(24..)?.split_first()?;
    let warmth = numbers(rest).map(|[coldness, ticks, cools_at, cold_at]| Warmth {
        coldness,
        ticks,
        cools_at,
        cold_at,
    });
    let ledger = numbers(rest.get(if warmth.is_some() { 32 } else { 0 }..)?)
        .map(|[since, charged]| Ledger { since, charged });
    let level = Level { full_at, ticks, count: Count::decimal(units, decimals)? };
    Some(BucketState { level, warmth, ledger })
}

/// The first `N` doubles. A negative one wraps, as a ledger's count does.
fn numbers<const N: usize>(bytes: &[u8]) -> Option<[u64; N]> {
    let doubles = bytes.as_chunks().0.first_chunk::<N>()?;
    Some(doubles.map(|double| f64::from_le_bytes(double) as i64 as u64))
}
