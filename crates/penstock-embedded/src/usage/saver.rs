//! The thread that saves, and tells when it cannot.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use super::Journal;
use crate::Error;

/// The pause between saves. A crash loses at most this and the time that two saves take.
const PAUSE: Duration = Duration::from_millis(500);
/// A save after a failure checks the file and rewrites all usage, so it is tried less often.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

/// Saves a journal until it is dropped.
#[derive(Debug)]
pub(crate) struct Saver {
    shared: Arc<Shared>,
    _running: Sender<()>,
}

#[derive(Debug)]
struct Shared {
    /// `None` once it has been saved for the last time.
    journal: Mutex<Option<Journal>>,
    problem: Mutex<Option<String>>,
}

impl Saver {
    pub(crate) fn start(journal: Journal) -> std::io::Result<Self> {
        let shared = Arc::new(Shared { journal: Some(journal).into(), problem: None.into() });
        let (running, stopped) = mpsc::channel();
        let saver = Self { shared: shared.clone(), _running: running };
        thread::Builder::new().name("penstock-saver".into()).spawn(move || {
            let mut pause = PAUSE;
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                pause = if shared.save().is_ok() { PAUSE } else { PAUSE_AFTER_FAILURE };
            }
        })?;
        Ok(saver)
    }

    pub(crate) fn save(&self) -> Result<(), Error> {
        self.shared.save()
    }

    /// Saves for the last time.
    pub(crate) fn finish(&self) -> Result<(), Error> {
        let Some(mut journal) = self.shared.journal.lock().take() else { return Ok(()) };
        journal.save()?;
        journal.save_header()
    }

    pub(crate) fn problem(&self) -> Option<String> {
        self.shared.problem.lock().clone()
    }
}

impl Shared {
    fn save(&self) -> Result<(), Error> {
        let mut journal = self.journal.lock();
        let saved = journal.as_mut().map_or(Ok(()), Journal::save);
        let problem = saved.as_ref().err().map(Error::to_string);
        if std::mem::replace(&mut *self.problem.lock(), problem.clone()) != problem {
            match problem {
                Some(problem) => tracing::error!("limits hold, but usage is not saved: {problem}"),
                None => tracing::info!("usage is being saved again"),
            }
        }
        saved
    }
}
