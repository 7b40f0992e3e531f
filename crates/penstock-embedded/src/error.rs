//! What can go wrong with the file, in words that say what to do.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::file::FORMAT;

/// The store could not be opened, read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Another store has this folder open.
    #[error("{0} is in use by another Penstock; stop that one, or give each its own `data_dir`")]
    InUse(PathBuf),
    /// The file is not as Penstock left it.
    #[error(
        "{file} is damaged ({detail}); restore it from a backup, or move it away to start afresh"
    )]
    Damaged {
        /// The file.
        file: PathBuf,
        /// What is wrong with it.
        detail: String,
    },
    /// A later release wrote the file.
    #[error(
        "{file} has format {format} and this release reads format {FORMAT}; \
         upgrade Penstock, or use another `data_dir`"
    )]
    TooNew {
        /// The file.
        file: PathBuf,
        /// The version of its format.
        format: u64,
    },
    /// There is no room to write.
    #[error("no room is left on the disk for {0}; what was saved before is safe")]
    DiskFull(PathBuf),
    /// The system or the database refused.
    #[error("cannot use {path}: {detail}")]
    Unusable {
        /// The file or its folder.
        path: PathBuf,
        /// The reason given.
        detail: String,
    },
}

impl Error {
    pub(crate) fn at(path: &Path, cause: impl Into<redb::Error>) -> Self {
        let path = path.to_owned();
        match cause.into() {
            redb::Error::DatabaseAlreadyOpen => Self::InUse(path),
            redb::Error::Corrupted(detail) => Self::Damaged { file: path, detail },
            redb::Error::Io(error) => match error.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
                    Self::DiskFull(path)
                }
                ErrorKind::InvalidData | ErrorKind::UnexpectedEof => {
                    Self::Damaged { file: path, detail: error.to_string() }
                }
                _ => Self::Unusable { path, detail: error.to_string() },
            },
            other => Self::Unusable { path, detail: other.to_string() },
        }
    }
}
