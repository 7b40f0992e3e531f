//! The inputs: a plain baseline, and cases that each differ from it in one thing.

use Interface::{Attribute, Auth, Gateway, Grpc, Http, Layer, Library, Replay, Resp, Sales};
use penstock_harness::load::scatter;

pub(crate) const WARM_KEYS: u64 = 10_000;
const MANY_KEYS: u64 = 10_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Interface {
    Library,
    Layer,
    Attribute,
    Gateway,
    Http,
    Auth,
    Grpc,
    Resp,
    Sales,
    Replay,
}

impl Interface {
    pub(crate) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// The attribute that holds its key.
    pub(crate) fn key(self) -> &'static str {
        match self {
            Layer | Gateway | Auth => "header.x-api-key",
            Sales => "buyer",
            _ => "user",
        }
    }
}

const EVERY: &[Interface] =
    &[Library, Layer, Attribute, Gateway, Http, Auth, Grpc, Resp, Sales, Replay];
const WITH_RULES: &[Interface] = EVERY.split_at(1).1;
const BUT_REPLAY: &[Interface] = EVERY.split_at(EVERY.len() - 1).0;
const SERVED: &[Interface] = &[Gateway, Http, Auth, Grpc, Resp, Sales];
/// A buyer's name has at most 256 bytes.
const BUT_SALES: &[Interface] =
    &[Library, Layer, Attribute, Gateway, Http, Auth, Grpc, Resp, Replay];

pub(crate) struct Case {
    pub(crate) name: &'static str,
    /// Those that it can affect.
    pub(crate) interfaces: &'static [Interface],
    /// Which key a request has.
    pub(crate) key_of: fn(u64) -> u64,
    /// How many keys, from 0, have usage at the start.
    pub(crate) known_keys: u64,
    /// A text and how often a key repeats it, before 17 digits.
    stem: (&'static str, usize),
    pub(crate) limit: &'static str,
    /// The share of requests that the limit should refuse.
    pub(crate) refused: f64,
    /// How many the file has.
    rules: usize,
    pub(crate) connections: usize,
    pub(crate) max_memory: Option<usize>,
}

const BASELINE: Case = Case {
    name: "baseline",
    interfaces: EVERY,
    key_of: |n| scatter(n, WARM_KEYS),
    known_keys: WARM_KEYS,
    stem: ("client-", 1),
    limit: "1000000000/h",
    refused: 0.0,
    rules: 1,
    connections: crate::support::CONNECTIONS,
    max_memory: None,
};

const NEW_KEYS: Case = Case { key_of: |n| WARM_KEYS + n, ..BASELINE };

pub(crate) const ALL: &[Case] = &[
    BASELINE,
    Case { name: "10 keys", key_of: |n| scatter(n, 10), ..BASELINE },
    Case {
        name: "10 million keys",
        key_of: |n| scatter(n, MANY_KEYS),
        known_keys: MANY_KEYS,
        ..BASELINE
    },
    Case { name: "2 KiB keys", interfaces: BUT_SALES, stem: ("eyJhbGci", 254), ..BASELINE },
    Case { name: "non-ASCII keys", stem: ("用户É🔑", 4), ..BASELINE },
    // Each doubling of a key's rank halves its share, as in Zipf's law.
    Case { name: "skewed keys", key_of: |n| scatter(n, 1 << (n % 14)), ..BASELINE },
    Case {
        name: "90% refused",
        key_of: |n| if n % 10 == 0 { WARM_KEYS + n } else { scatter(n, WARM_KEYS) },
        limit: "1/h",
        refused: 0.9,
        ..BASELINE
    },
    Case { name: "key churn", limit: "10/100ms", ..NEW_KEYS },
    Case { name: "full table", interfaces: BUT_REPLAY, max_memory: Some(1 << 18), ..NEW_KEYS },
    Case { name: "1,000 rules", interfaces: WITH_RULES, rules: 1000, ..BASELINE },
    Case { name: "1 connection", interfaces: SERVED, connections: 1, ..BASELINE },
    Case { name: "5,000 connections", interfaces: SERVED, connections: 5000, ..BASELINE },
];

impl Case {
    /// The `rules` of a file. One applies, and the others are about other requests.
    pub(crate) fn rules(&self, interface: Interface) -> String {
        let only = if interface == Attribute { ", match: { resource: survey }" } else { "" };
        let own = format!("key: {}{only}", interface.key());
        let other = |n| {
            let condition = match n % 5 {
                0 => format!("path: '/api/v{n}/items/{{id}}'"),
                1 => format!("method: GET, path: '/files/{n}/*'"),
                2 => format!("host: 'shop{n}.example.com'"),
                3 => format!("resource: job{n}"),
                _ => format!("sale: sale{n}"),
            };
            format!("  - {{ name: other{n}, match: {{ {condition} }}, limit: 10/s }}\n")
        };
        let others: String = (1..self.rules).map(other).collect();
        format!("rules:\n{others}  - {{ name: survey, {own}, limit: {} }}\n", self.limit)
    }

    pub(crate) fn speller(&self) -> Speller {
        let text = self.stem.0.repeat(self.stem.1);
        Speller { stem: text.len(), text }
    }
}

/// Writes keys without allocating, since a call may cost less than that would.
pub(crate) struct Speller {
    text: String,
    stem: usize,
}

impl Speller {
    pub(crate) fn spell(&mut self, key: u64) -> &str {
        self.text.truncate(self.stem);
        self.text.push_str(itoa::Buffer::new().format(10_u64.pow(16) + key));
        &self.text
    }
}
