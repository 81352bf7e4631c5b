//! The flags that choose a window of time.

use std::sync::LazyLock;
use std::time::SystemTime;

use anyhow::Result;
use ringtap_analysis::{parse_end, parse_time, window_between};
use ringtap_model::time::Window;

use crate::exit::Usage;
use crate::help;

/// All flags count from one moment, so that `20m..10m` and `10m..` are adjacent.
static NOW: LazyLock<SystemTime> = LazyLock::new(SystemTime::now);

#[derive(clap::Args, Default)]
pub struct WindowArgs {
    /// Start at this time, such as "2027-01-31 03:12" or 03:12 in UTC, or 10m for ten minutes ago
    #[arg(long, value_name = "TIME", value_parser = time, help_heading = help::WINDOW)]
    since: Option<SystemTime>,

    /// End at this time
    #[arg(long, value_name = "TIME", value_parser = end, help_heading = help::WINDOW)]
    until: Option<SystemTime>,
}

fn time(text: &str) -> Result<SystemTime, String> {
    parse_time(text, *NOW)
}

fn end(text: &str) -> Result<SystemTime, String> {
    parse_end(text, *NOW)
}

/// Parses `SINCE..UNTIL`. Either time may be left out.
pub fn range(text: &str) -> Result<Window, String> {
    let (since, until) =
        text.split_once("..").ok_or("expected two times, such as 03:00..03:10 or 20m..10m")?;
    let [since, until] = [since, until].map(|text| Some(text).filter(|it| !it.trim().is_empty()));
    window_between(since.map(time).transpose()?, until.map(end).transpose()?)
}

impl WindowArgs {
    /// Returns the window, which is all of time if neither flag was passed.
    pub fn window(&self) -> Result<Window> {
        let refuse = |problem| Usage(format!("--since is later than --until: {problem}")).into();
        window_between(self.since, self.until).map_err(refuse)
    }
}
