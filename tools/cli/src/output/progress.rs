//! Progress on standard error, for work that turns out to be long, on a terminal alone.

use std::io::{IsTerminal, stdout};
use std::path::Path;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ringtap_model::text::printable_path;

const PATIENCE: Duration = Duration::from_millis(500);

pub struct Progress<'a> {
    path: &'a Path,
    template: &'static str,
    total: u64,
    show_at: Option<Instant>,
    bar: Option<ProgressBar>,
}

impl<'a> Progress<'a> {
    pub fn of_bytes(path: &'a Path) -> Self {
        Self::new(path, "{msg}: unpacked {bytes}", 0, true)
    }

    /// With `printing`, rows on the terminal are progress enough, and a bar would garble them.
    pub fn of_rows(path: &'a Path, total: u64, printing: bool) -> Self {
        Self::new(
            path,
            "{msg}: {percent}% of {human_len} rows",
            total,
            !(printing && stdout().is_terminal()),
        )
    }

    fn new(path: &'a Path, template: &'static str, total: u64, wanted: bool) -> Self {
        Self {
            path,
            template,
            total,
            show_at: wanted.then(|| Instant::now() + PATIENCE),
            bar: None,
        }
    }

    pub fn set(&mut self, done: u64) {
        if self.show_at.take_if(|at| Instant::now() >= *at).is_some() {
            let style = ProgressStyle::with_template(self.template)
                .unwrap_or_else(|_| ProgressStyle::default_bar());
            let bar = ProgressBar::new(self.total)
                .with_style(style)
                .with_message(printable_path(self.path));
            self.bar = Some(bar.with_finish(ProgressFinish::AndClear));
        }
        if let Some(bar) = &self.bar {
            bar.set_position(done);
        }
    }
}
