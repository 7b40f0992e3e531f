//! Reading the rules file.

mod adaptive;
mod alerts;
mod error;
mod node;
mod rules;
mod schema;
mod sealed;
mod selector;
mod serving;
mod settings;
mod terms;
mod tiers;
mod yaml;

use std::fs::File;
use std::io::Read;
use std::path::Path;

pub use alerts::{Alert, Notice, Trigger, Webhook};
pub use error::ConfigError;
use penstock::store::Secret;
pub use schema::json_schema;
pub use sealed::SealedRules;
pub use serving::{Timeouts, TlsFiles};
pub use settings::{Listen, Settings, StoreSettings, Token};

use crate::{Policy, words};

/// Room for a few million tier members.
const MAX_FILE_BYTES: u64 = 256 << 20;

/// A rules file, read and checked.
#[derive(Debug)]
pub struct Config {
    /// What a server needs in order to start.
    pub settings: Settings,
    /// The rules and tiers.
    pub policy: Policy,
}

impl Config {
    /// Reads a rules file: UTF-8, or UTF-16 with a byte-order mark.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        Self::parse(&read_text(path)?, &path.display().to_string())
    }

    /// Reads rules in YAML or JSON. Errors name `file_name`, and `${NAME}` reads the environment.
    pub fn parse(text: &str, file_name: &str) -> Result<Self, ConfigError> {
        Self::parse_with(text, file_name, |name| std::env::var(name).ok())
    }

    /// Like [`parse`](Self::parse), with `${NAME}` answered by `environment`.
    pub fn parse_with(
        text: &str,
        file_name: &str,
        environment: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, ConfigError> {
        let text = text.trim_start_matches('\u{feff}');
        let read = || {
            let root = yaml::parse(text, &|text| yaml::expand(text, &environment))?;
            let fields = root.fields(&[schema::FILE])?;
            Ok(Self {
                policy: rules::read(&fields, Secret::random())?,
                settings: Settings::read(&fields)?,
            })
        };
        read().map_err(|fault| ConfigError::new(file_name, text, fault))
    }

    /// What is allowed but probably not meant, a sentence each.
    pub fn warnings(&self) -> Vec<String> {
        words::warnings(&self.settings, &self.policy)
    }
}

/// The text of a rules file, not yet checked.
pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    let (name, mut bytes) = (path.display().to_string(), Vec::new());
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| ConfigError::of_file(&name, format_args!("cannot read it: {error}")))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(ConfigError::of_file(&name, "a rules file may be at most 256 MiB"));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    match text.find(['\u{fffd}', '\0']) {
        Some(at) if is_malformed || text[at..].starts_with('\0') => {
            let message = "this is not UTF-8 text; save the file as UTF-8".to_owned();
            Err(ConfigError::new(&name, &text, error::Fault { at: at..at, message }))
        }
        _ => Ok(text.into_owned()),
    }
}
