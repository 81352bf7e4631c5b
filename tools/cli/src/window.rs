//! The flags that choose a window of time.

use std::time::SystemTime;

use anyhow::{Result, bail};
use ringtap_analysis::parse_time;
use ringtap_model::time::{Window, unix_ns};

use crate::exit::Usage;
use crate::help;

#[derive(clap::Args, Default)]
pub struct WindowArgs {
    /// Start at this time, such as "2027-01-31 03:12" in UTC, or 10m for ten minutes ago
    #[arg(long, value_name = "TIME", value_parser = time, help_heading = help::WINDOW)]
    since: Option<u64>,

    /// End at this time
    #[arg(long, value_name = "TIME", value_parser = time, help_heading = help::WINDOW)]
    until: Option<u64>,
}

pub fn time(text: &str) -> Result<u64, String> {
    parse_time(text, SystemTime::now()).map(unix_ns)
}

impl WindowArgs {
    /// Returns the window, which is all of time if neither flag was passed.
    pub fn window(&self) -> Result<Window> {
        let window = Window::new(self.since.unwrap_or(0), self.until.unwrap_or(u64::MAX));
        if window.since_unix_ns > window.until_unix_ns {
            bail!(Usage("--since is later than --until".into()));
        }
        Ok(window)
    }
}
