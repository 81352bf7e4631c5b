//! What a job's rings say once it has ended: where the time went, and what its failed processes were in.

use std::collections::{BTreeMap, HashMap};
use std::time::SystemTime;

use ringtap_reader::{
    Activity, Ending, Error, Identity, KernelMetrics, ReadOptions, Ring, WriterState,
};

use crate::Watched;

/// A summary of one launcher's job.
#[derive(Debug, Default)]
pub struct Report {
    /// How many processes recorded anything.
    pub processes: usize,
    /// How many of those are still running.
    pub running: usize,
    /// The processes that failed, then the others that left work open, with ranks' children last. Each
    /// kind is in the order in which they are known to have ended.
    pub troubled: Vec<Process>,
    /// Each kernel's totals over all the processes, with the most time first.
    pub kernels: Vec<KernelTime>,
    /// Why some rings could not be read.
    pub errors: Vec<Error>,
}

/// A kernel, which is any named, timed piece of work.
#[derive(Debug)]
pub struct KernelTime {
    /// The kernel's id.
    pub id: String,
    /// Its totals over all the processes.
    pub metrics: KernelMetrics,
}

/// One process. It can have several rings, such as one of its own beside the injected one.
#[derive(Debug)]
pub struct Process {
    /// Who it is.
    pub identity: Identity,
    /// Its writer's state.
    pub writer: WriterState,
    /// How it ended.
    pub ending: Ending,
    /// What it had open, oldest first.
    pub open: Vec<Activity>,
    /// The collective that it entered last, if that failed and so did the process. A hang often ends so.
    pub failed_collective: Option<Activity>,
}

impl Report {
    /// Reads the rings.
    pub fn of(watched: &Watched) -> Self {
        let mut report = Self::default();
        let mut processes = BTreeMap::<_, Process>::new();
        let mut kernels = HashMap::<String, KernelMetrics>::new();
        for path in &watched.paths {
            let mut read = || {
                let ring = Ring::open(path, &ReadOptions::new())?;
                for kernel in ring.kernels()?.unwrap_or_default().kernels {
                    kernels.entry(kernel.id).or_default().merge(&kernel.metrics);
                }
                Process::of(&ring)
            };
            match read() {
                Ok(process) => {
                    let Identity { pid, role, .. } = &process.identity;
                    let key = (role.pid_namespace, *pid, role.start_ticks);
                    let merged = processes.remove(&key).into_iter().fold(process, Process::merge);
                    processes.insert(key, merged);
                }
                Err(error) => report.errors.push(error),
            }
        }
        report.processes = processes.len();
        report.running = processes.values().filter(|it| it.writer == WriterState::Alive).count();
        report.troubled = processes.into_values().filter(Process::is_troubled).collect();
        report
            .troubled
            .sort_by_key(|it| (!it.has_failed(), !it.has_failed() && it.is_child(), it.ended_at()));
        report.kernels =
            kernels.into_iter().map(|(id, metrics)| KernelTime { id, metrics }).collect();
        report.kernels.retain(|kernel| kernel.metrics.executions > 0);
        report.kernels.sort_by(|a, b| {
            b.metrics.latency.sum().cmp(&a.metrics.latency.sum()).then_with(|| a.id.cmp(&b.id))
        });
        report
    }
}

impl Process {
    fn of(ring: &Ring) -> Result<Self, Error> {
        let writer = ring.writer_state()?;
        let ending = ring.ending()?;
        let timeline =
            if ending.left_open > 0 || ending.is_failure() { ring.timeline()? } else { None };
        let threads = timeline.unwrap_or_default().threads;
        let activities = threads.iter().flat_map(|it| it.finished.iter().chain(&it.open));
        let last =
            activities.filter(|it| it.collective.is_some()).max_by_key(|it| it.start_unix_ns);
        let failed_collective = last.filter(|it| it.failed && ending.is_failure()).cloned();
        let mut open = Vec::from_iter(threads.into_iter().flat_map(|it| it.open));
        open.sort_by_key(|activity| activity.start_unix_ns);
        Ok(Self {
            identity: ring.identity().cloned().unwrap_or_default(),
            writer,
            ending,
            open,
            failed_collective,
        })
    }

    /// Adds an earlier ring of the same process.
    fn merge(mut self, mut earlier: Self) -> Self {
        if earlier.writer == WriterState::Alive || self.writer == WriterState::Exited {
            self.writer = earlier.writer;
        }
        if self.identity.role.rank_name().is_none() {
            self.identity = earlier.identity;
        }
        let ending = &mut self.ending;
        ending.signal = ending.signal.or(earlier.ending.signal);
        ending.exit_code = ending.exit_code.or(earlier.ending.exit_code);
        ending.exception = ending.exception.take().or(earlier.ending.exception);
        self.failed_collective = self.failed_collective.or(earlier.failed_collective);
        self.open.append(&mut earlier.open);
        self.open.sort_by_key(|activity| activity.start_unix_ns);
        self
    }

    /// Returns whether it is known to have failed. A rank routinely ends its children with SIGTERM.
    pub fn has_failed(&self) -> bool {
        let is_dismissed = self.is_child() && self.ending.signal == Some(libc::SIGTERM);
        self.ending.is_failure() && !is_dismissed
    }

    /// Returns whether its end is not worth reporting if the job has succeeded.
    pub fn is_routine(&self) -> bool {
        self.was_stopped_idle() || (self.is_child() && !self.has_failed())
    }

    fn is_child(&self) -> bool {
        self.identity.role.child_of_rank.is_some()
    }

    /// Returns whether SIGTERM ended it between two pieces of work, as it ends the workers of a pool.
    fn was_stopped_idle(&self) -> bool {
        self.ending.signal == Some(libc::SIGTERM)
            && self.ending.exception.is_none()
            && self.open.is_empty()
            && self.identity.role.rank.is_none()
    }

    fn is_troubled(&self) -> bool {
        let is_unexplained = self.writer == WriterState::Crashed && self.ending.exit_code.is_none();
        self.has_failed() || !self.open.is_empty() || (is_unexplained && !self.is_child())
    }

    fn ended_at(&self) -> Option<SystemTime> {
        self.ending.ended_at.or(self.ending.seen_gone_at)
    }
}
