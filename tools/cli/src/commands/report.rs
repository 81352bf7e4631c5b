//! `ringtap report`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use ringtap_export::replace_file;
use ringtap_report::{Error, Options, report};

use crate::exit::{Failures, Usage};
use crate::live::interval;
use crate::output::{self, Console};
use crate::sources::{Expectations, Paths, output_file};
use crate::window::WindowArgs;

const DESCRIPTION: &str = "\
The page is one file, which opens in a browser with no network. It has the diagnosis, latency and \
throughput over time, the ranks side by side, values such as the loss, the top kernels, how each \
process ended, and each thread's last moments. Its times are in UTC.

A PATH may also be an archive, or a recording that `ringtap record` wrote. Rings hold only the \
recent past, so --since and --until need a recording. By default the page is about the latest run.";

const EXAMPLES: &str = "\
# Report on the latest job on this host
ringtap report -o report.html

# Look at the last ten minutes of a recording
ringtap report /data/job7 --since 10m -o incident.html

# Report on the snapshots of two hosts
ringtap report node1.tar.gz node2.tar.gz -o job.html";

#[derive(clap::Args)]
#[command(before_help = DESCRIPTION, after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    paths: Paths,

    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// Add up every run, and not only the latest
    #[arg(long)]
    all: bool,

    /// Report on the run or the job that has this id
    #[arg(long, value_name = "ID")]
    run: Option<String>,

    /// Call a wait a hang once it has lasted this long [default: 10s, or longer if such waits are
    /// usual in the job]
    #[arg(long, value_name = "DURATION", value_parser = interval)]
    hang_after: Option<Duration>,

    #[command(flatten)]
    window: WindowArgs,

    #[command(flatten)]
    expect: Expectations,
}

pub fn run(args: Args) -> Result<()> {
    let file = output_file(Some(args.output))?;
    let sources = args.paths.sources(&args.expect.options()).within(args.window.window()?);
    let options = Options { all: args.all, run: args.run, hang_after: args.hang_after };
    let page = match report(&sources, &options, &mut Console::default()) {
        Ok(page) => page,
        Err(error @ Error::Run(_)) => {
            return Err(anyhow!("{error}; `ringtap diagnose --all` lists them"));
        }
        Err(Error::Untimed(error)) => bail!(error),
        Err(error @ Error::Pipe(_)) => bail!(Usage(error.to_string())),
    };
    let mut failures = Failures::default();
    for error in page.errors {
        failures.report(error);
    }
    // A mistyped path must not replace an earlier report with an empty one.
    if !(page.is_empty && failures.is_failure()) {
        match file {
            Some(path) => replace_file(&path, |file| file.write_all(page.html.as_bytes()))?,
            None => output::write(page.html)?,
        }
    }
    failures.into_result()
}
