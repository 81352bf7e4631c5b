//! The flags that choose traces.

use std::path::Path;

use anyhow::{Result, anyhow};
use ringtap_analysis::{read_traces, select_traces};
use ringtap_trace::Trace;

use crate::exit::Failures;
use crate::output::{Console, notice};
use crate::sources::{Expectations, Paths};

#[derive(clap::Args)]
pub struct Selection {
    #[command(flatten)]
    paths: Paths,

    /// Select the trace that has this correlation id, or whose trace id starts with ID. Give at
    /// least four digits of a trace id. For several, repeat the flag
    #[arg(long = "trace", value_name = "ID")]
    ids: Vec<String>,

    /// Select only the newest N traces
    #[arg(long, value_name = "N")]
    last: Option<usize>,

    #[command(flatten)]
    expect: Expectations,
}

impl Selection {
    /// Selects every trace at `path`.
    pub fn all_in(path: &Path) -> Self {
        Self {
            paths: Paths::one(path),
            ids: Vec::new(),
            last: None,
            expect: Expectations::default(),
        }
    }

    /// Calls `take` with the selected traces. If a path that the user named can't be read, `take`
    /// still gets the traces from the other paths, and then the command fails.
    pub fn with_traces(&self, take: impl FnOnce(Vec<Trace>) -> Result<()>) -> Result<()> {
        let sources = self.paths.sources(&self.expect.options());
        let joined = read_traces(&sources, &mut Console::default());
        let mut failures = Failures::default();
        for error in joined.errors {
            failures.report(error);
        }
        if joined.traces.is_empty() && failures.is_failure() {
            return failures.into_result();
        }
        let traces = select_traces(joined.traces, &self.ids, self.last)
            .map_err(|error| anyhow!("{error}; `ringtap trace list` shows the available traces"))?;
        if traces.is_empty() {
            notice("no traces found");
        }
        take(traces)?;
        failures.into_result()
    }
}
