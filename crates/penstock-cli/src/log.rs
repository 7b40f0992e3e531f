//! The server's log.

use std::io::IsTerminal;

use tracing::level_filters::LevelFilter;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    /// One object a line
    Json,
}

/// Sends events at `level` and above to standard error.
pub(crate) fn init(level: LevelFilter, format: Format) {
    let log = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .with_writer(std::io::stderr);
    match format {
        Format::Text => log.with_ansi(std::io::stderr().is_terminal()).init(),
        Format::Json => log.json().flatten_event(true).init(),
    }
}

/// Logs at most once a second from one place, for events that clients can cause at will.
macro_rules! seldom {
    ($level:ident, $($event:tt)+) => {{
        static PACE: std::sync::LazyLock<Option<penstock::Limiter>> =
            std::sync::LazyLock::new(|| penstock::Limiter::new("1/s").ok());
        if PACE.as_ref().is_none_or(|pace| pace.check().is_allowed()) {
            tracing::$level!($($event)+);
        }
    }};
}
pub(crate) use seldom;
