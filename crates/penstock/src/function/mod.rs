//! Rules for functions that have `#[rate_limited(name = "…")]`, from the crate `penstock-macros`.
//!
//! Such a function asks the [`Rules`] that the program has [installed](install), and is refused
//! until there are some. The crate `penstock-policy` implements them for its `Gate`.

#[doc(hidden)]
pub mod expansion;

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;

use crate::store::Pending;
use crate::{Clock, Refused};

/// Decides calls by the name of their resource.
///
/// ```
/// use penstock::function::{self, Admission, Call, Rules};
/// use penstock::{KeyedLimiter, Refused, store::Pending};
///
/// /// Gives every resource the same limit.
/// struct Flat(KeyedLimiter);
///
/// impl Rules for Flat {
///     fn admit(&self, call: Call<'_>) -> Pending<'static, Result<Admission, Refused>> {
///         let decision = self.0.check_n(call.resource, call.cost);
///         let admission = Admission { wait: decision.wait(), hold: None };
///         Pending::ready(Refused::of(decision).map_or(Ok(admission), Err))
///     }
/// }
///
/// function::install(Flat(KeyedLimiter::new("100/s")?));
/// # Ok::<(), penstock::LimitError>(())
/// ```
pub trait Rules: Send + Sync + 'static {
    /// Decides and charges one call. A resource that has no rule is [`Refused::Misconfigured`].
    fn admit(&self, call: Call<'_>) -> Pending<'static, Result<Admission, Refused>>;
}

/// One call of a function.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// The attribute's `name`.
    pub resource: &'static str,
    /// The name and value of each part of the attribute's `key`.
    pub keys: &'a [(&'static str, &'a dyn Display)],
    /// The attribute's `cost`, or one.
    pub cost: u64,
}

/// Leave for a function to run.
pub struct Admission {
    /// How long it must wait for its turn first.
    pub wait: Duration,
    /// Dropped when it has returned, such as a concurrency limit's slot.
    pub hold: Option<Box<dyn Send>>,
}

struct Installed {
    rules: Box<dyn Rules>,
    clock: Clock,
}

static INSTALLED: ArcSwapOption<Installed> = ArcSwapOption::const_empty();

/// Makes `rules` decide for every named function of this process, in place of any earlier ones.
pub fn install(rules: impl Rules) {
    install_with_clock(rules, Clock::system());
}

/// The same, with the clock on which functions wait for their turn.
pub fn install_with_clock(rules: impl Rules, clock: Clock) {
    INSTALLED.store(Some(Arc::new(Installed { rules: Box::new(rules), clock })));
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("resource", &self.resource).finish_non_exhaustive()
    }
}

impl fmt::Debug for Admission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admission").field("wait", &self.wait).finish_non_exhaustive()
    }
}
