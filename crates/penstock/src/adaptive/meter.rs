//! Reading the load of this machine or container.

use std::io;
use std::path::PathBuf;

use sysinfo::System;

use super::Load;
use super::cgroup::Groups;
use crate::Clock;

/// Reads the load where this process runs: against its container's quota of CPU or memory where
/// there is one, and otherwise against the whole machine.
#[derive(Debug)]
pub struct Meter {
    root: PathBuf,
    clock: Clock,
    machine: System,
    /// When the container's CPU time was last read, and what it was.
    cpu_time: Option<(u64, f64)>,
}

impl Meter {
    /// Starts measuring. It fails on a system whose load cannot be read.
    pub fn new(clock: Clock) -> io::Result<Self> {
        Self::under("/", clock)
    }

    /// The same, with the control groups that `proc` and `sys` under `root` describe.
    pub fn under(root: impl Into<PathBuf>, clock: Clock) -> io::Result<Self> {
        let machine = System::new().map_err(|error| io::Error::other(error.to_string()))?;
        let mut meter = Self { root: root.into(), clock, machine, cpu_time: None };
        // The first reading only marks where the next begins.
        let _ = meter.read();
        Ok(meter)
    }

    /// The mean CPU load since the last reading, and the memory in use now.
    pub fn read(&mut self) -> io::Result<Load> {
        self.machine.refresh_cpu_usage();
        self.machine.refresh_memory();
        let groups = Groups::find(&self.root)?;

        let cpu = match groups.cpu()? {
            Some(quota) => {
                let now = self.clock.now().steady;
                let before = self.cpu_time.replace((now, quota.used));
                let (then, used) = (before
                    .filter(|&(then, used)| then < now && used <= quota.used))
                .ok_or_else(|| io::Error::other("the container's CPU time has started anew"))?;
                percent(quota.used - used, quota.most * (now - then) as f64)
            }
            None => self.machine.global_cpu_usage().clamp(0.0, 100.0).into(),
        };
        let installed = self.machine.total_memory() as f64;
        let memory = match groups.memory()?.filter(|quota| quota.most < installed) {
            Some(quota) => percent(quota.used, quota.most),
            None => percent(installed - self.machine.available_memory() as f64, installed),
        };
        Some(Load { cpu, memory })
            .filter(Load::is_valid)
            .ok_or_else(|| io::Error::other("the system gives no figure for its CPU or memory"))
    }
}

fn percent(part: f64, whole: f64) -> f64 {
    (100.0 * part / whole).clamp(0.0, 100.0)
}
