//! Shows the reader's notices, and a progress bar for work that takes long.

use std::io::{IsTerminal, stdout};
use std::path::Path;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ringtap_model::text::printable_path;
use ringtap_reader::{Notice, Observer, Progress};

use super::report;

/// Work that ends sooner than this shows no progress.
const SHOW_AFTER: Duration = Duration::from_millis(500);

/// Prints to standard error. The progress bar shows only if that is a terminal.
#[derive(Default)]
pub struct Console {
    hides_row_progress: bool,
    step_started: Option<Instant>,
    bar: Option<ProgressBar>,
}

impl Console {
    /// Returns a console for a command that prints rows. If the rows go to a terminal, it shows no
    /// bar for them, because the bar would garble the rows.
    pub fn beside_rows() -> Self {
        Self { hides_row_progress: stdout().is_terminal(), ..Self::default() }
    }

    fn show(&mut self, path: &Path, template: &str, done: u64, total: u64) {
        if self.bar.is_none()
            && self.step_started.get_or_insert_with(Instant::now).elapsed() >= SHOW_AFTER
        {
            let style = ProgressStyle::with_template(template)
                .unwrap_or_else(|_| ProgressStyle::default_bar());
            let bar = ProgressBar::new(total).with_style(style).with_message(printable_path(path));
            self.bar = Some(bar.with_finish(ProgressFinish::AndClear));
        }
        if let Some(bar) = &self.bar {
            bar.set_position(done);
        }
    }
}

impl Observer for Console {
    fn notice(&mut self, notice: Notice) {
        report(notice);
    }

    fn progress(&mut self, path: &Path, progress: Progress) {
        match progress {
            Progress::Unpacked(bytes) => self.show(path, "{msg}: unpacked {bytes}", bytes, 0),
            Progress::Rows { done, total } if !self.hides_row_progress => {
                self.show(path, "{msg}: {percent}% of {human_len} rows", done, total);
            }
            Progress::Finished => {
                self.step_started = None;
                self.bar = None;
            }
            _ => {}
        }
    }
}
