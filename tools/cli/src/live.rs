//! What the live commands share: following paths, and knowing when to stop.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use ringtap_reader::{Access, Follower, Notice, ReadOptions, Remark};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::exit::Usage;
use crate::output::notice;
use crate::signals::Interrupt;
use crate::sources::{Paths, is_standard_stream};

#[derive(clap::Args)]
pub struct LiveArgs {
    /// Watch without consuming, and report what is missed
    #[arg(long)]
    peek: bool,

    /// Stop after this long, such as 30s or 1h
    #[arg(long = "for", value_name = "DURATION", value_parser = duration)]
    run_for: Option<Duration>,

    /// Stop once no ring has had a new row for this long
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    idle_exit: Option<Duration>,
}

/// Parses `250ms`, `2s` or `1h 30m`. A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds
        .map_or_else(|| humantime::parse_duration(text), Ok)
        .map_err(|error| format!("{error}; write it as 250ms, 2s or 1h"))
}

/// A [`duration`] between two updates.
pub fn interval(text: &str) -> Result<Duration, String> {
    const SHORTEST: Duration = Duration::from_millis(10);
    const LONGEST: Duration = Duration::from_secs(7 * 86_400);
    Some(duration(text)?)
        .filter(|every| (SHORTEST..=LONGEST).contains(every))
        .ok_or_else(|| "it must be from 10ms to 7 days".into())
}

pub fn follow(paths: &Paths, options: &ReadOptions, access: Access) -> Result<Follower> {
    let paths = paths.to_vec();
    if paths.iter().any(|path| is_standard_stream(path)) {
        bail!(Usage(
            "standard input can't be followed live; `ringtap dump -` reads a copy from it".into()
        ));
    }
    // Each ring takes a descriptor, and the soft limit is often far below the hard one.
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    Ok(Follower::new(paths, options, access))
}

impl LiveArgs {
    pub fn is_given(&self) -> bool {
        self.peek || self.run_for.is_some() || self.idle_exit.is_some()
    }

    pub fn follow(&self, paths: &Paths, options: &ReadOptions) -> Result<Follower> {
        follow(paths, options, if self.peek { Access::Watch } else { Access::Consume })
    }

    /// Starts the clocks. `grace` is how long the command may take to end after a signal.
    pub fn start(&self, grace: Duration) -> Result<Stop> {
        let now = Instant::now();
        let Self { run_for, idle_exit, .. } = *self;
        Ok(Stop {
            interrupt: Interrupt::listen(grace)?,
            run_for,
            idle_exit,
            started: now,
            active_at: now,
            active: false,
        })
    }
}

/// Says when a live command is done.
pub struct Stop {
    interrupt: Interrupt,
    run_for: Option<Duration>,
    idle_exit: Option<Duration>,
    started: Instant,
    active_at: Instant,
    active: bool,
}

impl Stop {
    /// Stops at these signals too.
    pub fn also_at(&self, signals: &[i32]) -> std::io::Result<()> {
        signals.iter().try_for_each(|&signal| self.interrupt.also_at(signal))
    }

    pub fn note_activity(&mut self) {
        self.active = true;
    }

    /// Ask at the end of each round.
    pub fn is_due(&mut self) -> bool {
        let now = Instant::now();
        let was_active = std::mem::take(&mut self.active);
        if was_active {
            self.active_at = now;
        }
        self.interrupt.is_requested()
            || self.run_for.is_some_and(|limit| now - self.started >= limit)
            || self.idle_exit.is_some_and(|limit| !was_active && now - self.active_at >= limit)
    }
}

/// Tells of gaps in NIXL's rings that lie past the last row read, which no later reader can know of.
pub fn tell_unreported_gaps(follower: &Follower) {
    for followed in
        follower.rings().iter().filter(|followed| followed.reader().has_unreported_gap())
    {
        notice(Notice::Remark(followed.ring().path().into(), Remark::WasFull));
    }
}
