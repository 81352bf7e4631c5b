//! What the live commands share: following paths, and deciding when to stop.

use std::time::Duration;

use anyhow::{Result, bail};
use ringtap_collector::{Message, Stop};
use ringtap_reader::{Access, Follower, Sources, Until};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::exit::Usage;
use crate::help;
use crate::output::{notice, report};

#[derive(clap::Args)]
pub struct LiveArgs {
    /// Read without consuming, and report any rows that are missed
    #[arg(long, help_heading = help::LIVE)]
    peek: bool,

    /// Stop after this long, such as 30s or 1h
    #[arg(long = "for", value_name = "DURATION", value_parser = duration, help_heading = help::LIVE)]
    run_for: Option<Duration>,

    /// Stop when no ring has had a new row for this long
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = help::LIVE)]
    idle_exit: Option<Duration>,
}

/// Parses `250ms`, `2s` or `1h 30m`. A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    if let Ok(Ok(seconds)) = text.parse().map(Duration::try_from_secs_f64) {
        return Ok(seconds);
    }
    humantime::parse_duration(text).map_err(|error| format!("{error}; write it as 250ms, 2s or 1h"))
}

/// Parses a [`duration`] that separates two updates, and checks its range.
pub fn interval(text: &str) -> Result<Duration, String> {
    const SHORTEST: Duration = Duration::from_millis(10);
    const LONGEST: Duration = Duration::from_secs(7 * 86_400);
    let every = duration(text)?;
    if !(SHORTEST..=LONGEST).contains(&every) {
        return Err("the duration must be between 10ms and 7 days".into());
    }
    Ok(every)
}

/// Starts to follow `sources` live. Standard input is a usage error.
pub fn follow(sources: &Sources, access: Access) -> Result<Follower> {
    if sources.paths().iter().any(|path| sources.is_stdin(path)) {
        bail!(Usage(
            "standard input can't be followed live; to read a copy of a ring from it, use `ringtap dump -`".into()
        ));
    }
    // Each ring takes a descriptor, and the soft limit is often far below the hard one.
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    Ok(sources.follow(access))
}

impl LiveArgs {
    /// Returns `true` if any of these flags was passed.
    pub fn is_given(&self) -> bool {
        self.peek || self.run_for.is_some() || self.idle_exit.is_some()
    }

    /// Starts to follow `sources`, as a watcher with `--peek` and otherwise as a consumer.
    pub fn follow(&self, sources: &Sources) -> Result<Follower> {
        follow(sources, if self.peek { Access::Watch } else { Access::Consume })
    }

    /// Returns the conditions on which the command stops.
    pub fn until(&self) -> Until {
        Until::new().elapsed(self.run_for).idle(self.idle_exit)
    }

    /// Returns the same for a recorder, which also stops after this many `rows`.
    pub fn stop(&self, rows: Option<u64>) -> Stop {
        Stop { elapsed: self.run_for, idle: self.idle_exit, rows }
    }
}

/// Prints what a server or a recorder has to say.
pub fn print_message(message: Message) {
    match message {
        Message::Notice(file_notice) => report(file_notice),
        _ => notice(message),
    }
}
