//! The pushed versions of the rules, and which is in force, as the store keeps them.

use std::sync::Arc;

use penstock::store::{Registry, Secret, StoreError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Error;

/// The document that lists the versions. Each version's rules are in a document of their own.
const INDEX: &str = "rules";
const FORMAT: u32 = 1;
const VERSIONS_KEPT: usize = 20;
/// How often a change is tried again because another node's came first.
const ATTEMPTS: usize = 20;

/// The pushed versions that are kept.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Versions {
    /// The version in force, or null if each node follows its own file.
    pub(crate) in_force: Option<u64>,
    /// Oldest first.
    pub(crate) versions: Vec<Version>,
}

/// One push.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Version {
    /// Its number, from 1.
    pub(crate) version: u64,
    /// Tells it from a version of the same number before the store was emptied.
    pub(crate) id: String,
    /// When it was pushed, in RFC 3339.
    pub(crate) pushed_at: String,
    /// How many rules it has.
    pub(crate) rules: usize,
    /// What was said of it.
    pub(crate) note: String,
    /// The version that was in force when it was pushed, or null for the file.
    pub(crate) replaced: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct Index<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

impl Versions {
    pub(super) fn get(&self, number: u64) -> Option<&Version> {
        self.versions.iter().find(|version| version.version == number)
    }

    pub(super) fn current(&self) -> Option<&Version> {
        self.get(self.in_force?)
    }

    fn parse(document: Option<&str>) -> Result<Self, Error> {
        let Some(document) = document else { return Ok(Self::default()) };
        match serde_json::from_str(document) {
            Ok(Index { format: FORMAT, content }) => Ok(content),
            _ => Err(Error::Conflict(
                "the store's list of pushed rules is damaged or from a later release".to_owned(),
            )),
        }
    }
}

pub(super) struct History(pub(super) Arc<dyn Registry>);

impl History {
    pub(super) async fn versions(&self) -> Result<Versions, Error> {
        Versions::parse(self.0.read(INDEX).await?.as_deref())
    }

    /// The version's rules, sealed.
    pub(super) async fn rules_of(&self, version: &Version) -> Result<String, Error> {
        let lost = || Error::Conflict(format!("the store has lost version {}", version.version));
        self.0.read(&document_of(&version.id)).await?.ok_or_else(lost)
    }

    /// Adds a version and puts it in force.
    pub(super) async fn push(
        &self,
        sealed: &str,
        rules: usize,
        note: &str,
        now: &str,
    ) -> Result<Versions, Error> {
        let id = format!("{:032x}", u128::from_le_bytes(Secret::random().0));
        self.0.replace(&document_of(&id), None, Some(sealed)).await?;
        let mut dropped = Vec::new();
        let add = |all: &mut Versions| {
            let version = all.versions.last().map_or(1, |last| last.version.saturating_add(1));
            let (id, pushed_at, note) = (id.clone(), now.to_owned(), note.to_owned());
            let replaced = all.in_force.replace(version);
            all.versions.push(Version { version, id, pushed_at, rules, note, replaced });
            let surplus = all.versions.len().saturating_sub(VERSIONS_KEPT);
            dropped = all.versions.drain(..surplus).collect();
            Ok(())
        };
        let versions = self.update(add).await?;
        for version in dropped {
            // The push has been made, and a document left behind does no harm.
            if let Ok(rules) = self.rules_of(&version).await {
                let _ = self.0.replace(&document_of(&version.id), Some(&rules), None).await;
            }
        }
        Ok(versions)
    }

    /// Puts in force the version that `choose` names, or the file.
    pub(super) async fn select(
        &self,
        choose: impl Fn(&Versions) -> Result<Option<u64>, Error>,
    ) -> Result<Versions, Error> {
        self.update(|all| match choose(all)? {
            Some(number) if all.get(number).is_none() => Err(Error::Unknown(format!(
                "there is no version {number}; the last {VERSIONS_KEPT} are kept"
            ))),
            chosen => {
                all.in_force = chosen;
                Ok(())
            }
        })
        .await
    }

    async fn update(
        &self,
        mut change: impl FnMut(&mut Versions) -> Result<(), Error>,
    ) -> Result<Versions, Error> {
        for _ in 0..ATTEMPTS {
            let old = self.0.read(INDEX).await?;
            let mut versions = Versions::parse(old.as_deref())?;
            change(&mut versions)?;
            let new = serde_json::to_string(&Index { format: FORMAT, content: &versions })
                .map_err(|error| StoreError(error.to_string()))?;
            if self.0.replace(INDEX, old.as_deref(), Some(&new)).await? {
                return Ok(versions);
            }
        }
        Err(Error::Conflict("others keep changing the rules; try again".to_owned()))
    }
}

fn document_of(id: &str) -> String {
    format!("{INDEX}.{id}")
}
