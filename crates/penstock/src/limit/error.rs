//! What is wrong with a limit.

/// Why a limit cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct LimitError {
    field: &'static str,
    message: String,
}

impl LimitError {
    pub(crate) fn new(field: &'static str, message: impl Into<String>) -> Self {
        Self { field, message: message.into() }
    }

    /// The option at fault, as a rules file names it: `limit`, `burst`, `queue` and so on.
    pub fn field(&self) -> &'static str {
        self.field
    }
}
