//! What each rule will do, as `penstock check` prints it.

use std::borrow::Cow;
use std::fmt::{self, Display, Formatter};

use penstock::store::Sharing;
use penstock::{Algorithm, Limit, Period, Slices};

use super::listed;
use crate::matching::Selector;
use crate::policy::{Audience, Cost, IfMissing, Terms, Wording};
use crate::{Kind, Name, Policy, Rule};

/// A longer list ends in "and 12 more".
const MOST_SHOWN: usize = 20;

/// `path is /a or /b`, from values that are masked already.
pub(crate) fn condition(name: &Name, values: &[Cow<'_, str>]) -> String {
    let show = |value: &Cow<'_, str>| match &**value {
        "*" => "anything".to_owned(),
        "" => "empty".to_owned(),
        _ => value.replace(char::is_control, " "),
    };
    let more = values.len().checked_sub(MOST_SHOWN + 1).map(|n| format!("{} more", n + 1));
    let is_range = name.kind() == Kind::Ip && values.iter().any(|value| value.contains('/'));
    let verb = if is_range { "is in" } else { "is" };
    format!("{name} {verb} {}", listed(values.iter().take(MOST_SHOWN).map(show).chain(more), "or"))
}

impl Display for Policy {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut paragraphs: Vec<_> = self.rules.iter().map(Rule::to_string).collect();
        if let Some(key) = self.tier_key() {
            let sizes = self.tiers.all().filter_map(|tier| {
                let count = self.tiers.member_count(tier)?;
                let noun = if count == 1 { "key" } else { "keys" };
                Some(format!("{} has {count} {noun}; ", self.tiers.name(tier)))
            });
            let sizes: String = sizes.collect();
            paragraphs.push(format!(
                "Tiers go by {key}: {sizes}unless assigned, any other is in default."
            ));
        }
        f.write_str(&paragraphs.join("\n\n"))
    }
}

impl Display for Rule {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        self.sentences().iter().try_for_each(|sentence| write!(f, "\n  {sentence}"))
    }
}

impl Rule {
    /// What the rule will do, a sentence at a time.
    pub fn sentences(&self) -> Vec<String> {
        let mut sentences = vec![self.reach()];
        sentences.extend(self.terms.iter().take(MOST_SHOWN + 1).map(|terms| self.grant(terms)));
        if let Some(more @ 1..) = self.terms.len().checked_sub(MOST_SHOWN + 1) {
            sentences.push(format!("{more} more tiers and values have terms of their own."));
        }
        sentences.extend([self.missing_key(), self.price(), self.statuses()].into_iter().flatten());
        sentences.extend(
            [
                self.shadow
                    .then_some("In shadow: it counts and reports, but never refuses or delays."),
                match self.sharing {
                    Sharing::Shared => None,
                    Sharing::Leased => Some("A busy node takes its permits from Redis in blocks."),
                    Sharing::Local => Some("Each node counts alone."),
                    Sharing::Split => Some("Each node enforces its share of the limit."),
                },
            ]
            .into_iter()
            .flatten()
            .map(str::to_owned),
        );
        sentences
    }

    fn reach(&self) -> String {
        let whom = match self.selector.0.iter().any(|clause| clause.0.is_empty()) {
            true => "every request".to_owned(),
            false => format!("requests whose {}", selector(&self.selector)),
        };
        match &self.except {
            Some(except) => format!("Applies to {whom}, except those whose {}.", selector(except)),
            None => format!("Applies to {whom}."),
        }
    }

    fn grant(&self, terms: &Terms) -> String {
        let who = match (&terms.audience, &self.key[..]) {
            (Audience::Tier(tier), _) => format!("In tier {tier}"),
            (Audience::Value(value), [first, ..]) => format!("Where {first} is {value}"),
            (_, []) => "For all of them together".to_owned(),
            (_, key) => format!("For each {}", listed(key, "and")),
        };
        if terms.limits().is_empty() {
            return format!("{who}: no limit.");
        }
        let alike = terms.limits().chunk_by(|a, b| method(a) == method(b));
        let what = alike.map(|alike| listed(alike.iter().map(amount), "and") + &method(&alike[0]));
        format!("{who}: {}.{}", what.collect::<Vec<_>>().join("; "), refusal(&terms.refusal))
    }

    fn missing_key(&self) -> Option<String> {
        let is_optional = |name: &&Name| {
            matches!(name.kind(), Kind::Header | Kind::Query | Kind::Cookie | Kind::Other)
        };
        let parts = listed(self.key.iter().filter(is_optional), "or");
        let fate = match self.if_missing {
            IfMissing::Ip => {
                "is counted by its ip in that place or, with no ip either, is not limited"
            }
            IfMissing::Skip => "is not limited",
            IfMissing::Refuse => "is refused",
        };
        (!parts.is_empty()).then(|| format!("A request with no {parts} {fate}."))
    }

    fn price(&self) -> Option<String> {
        match &self.cost {
            Cost::Asked => None,
            Cost::Fixed(cost) => Some(format!("Each request costs {cost}.")),
            Cost::Attribute(name) => Some(format!("Each request costs the number in {name}.")),
        }
    }

    fn statuses(&self) -> Option<String> {
        let ranges =
            self.count_status.as_ref()?.0.iter().map(|range| match range.clone().into_inner() {
                (first, last) if first == last => first.to_string(),
                (first, last) => format!("{first} to {last}"),
            });
        Some(format!("Only requests answered with {} stay counted.", listed(ranges, "or")))
    }
}

fn selector(selector: &Selector) -> String {
    let clauses = selector.0.iter().map(|clause| {
        clause.0.iter().map(|condition| &*condition.shown).collect::<Vec<_>>().join(" and whose ")
    });
    clauses.collect::<Vec<_>>().join(", or whose ")
}

/// `at most 10 in any minute`.
fn amount(limit: &Limit) -> String {
    let most = limit.capacity();
    let Some(rate) = limit.rate() else { return format!("at most {most} in flight at once") };
    let period = span(rate.period());
    match limit.algorithm() {
        _ if most == 0 => "every request is refused".to_owned(),
        Algorithm::TokenBucket => format!("{most} at once, refilled at {rate}"),
        Algorithm::LeakyBucket => format!("evenly spaced at {rate}"),
        _ if rate.count().digits().1 > 0 => format!("{rate}, taken as {most} in a longer window"),
        Algorithm::FixedWindow => format!("at most {most} in each {period}"),
        _ => format!("at most {most} in any {period}"),
    }
}

/// ` (fixed window, Asia/Shanghai)`.
fn method(limit: &Limit) -> String {
    if limit.rate().is_none() || limit.capacity() == 0 {
        return String::new();
    }
    let is_fixed = limit.algorithm() == Algorithm::FixedWindow;
    let parts = [
        Some(limit.algorithm().to_string().replace('-', " ")),
        is_fixed.then(|| limit.time_zone().unwrap_or("UTC").to_owned()),
        limit.slices().filter(|&slices| slices != Slices::default()).map(|slices| match slices {
            Slices::Exact => "exact".to_owned(),
            Slices::Count(count) => format!("{count} slices"),
        }),
        (limit.queue() > 0).then(|| format!("{} more may wait", limit.queue())),
        limit.warm_up().map(|time| format!("a third as fast when cold, warm after {time:?}")),
    ];
    format!(" ({})", parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

/// `minute`, or `15 minutes`.
fn span(period: Period) -> String {
    let (amount, unit) = period.in_units();
    let unit = format!("{unit:?}").to_lowercase();
    if amount == 1 { unit } else { format!("{amount} {unit}s") }
}

fn refusal(wording: &Wording) -> String {
    let texts = [&wording.message, &wording.tips].map(|text| text.en.as_ref().or(text.zh.as_ref()));
    let texts = texts.into_iter().flatten().filter(|text| !text.is_empty());
    let status = wording.status.map(|status| format!("status {status}"));
    match listed(status.into_iter().chain(texts.map(|text| format!("{text:?}"))), "and") {
        parts if parts.is_empty() => parts,
        parts => format!(" A refusal carries {parts}."),
    }
}
