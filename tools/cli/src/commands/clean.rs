//! `ringtap clean`.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use ringtap_model::text::printable_path;
use ringtap_reader::clean::{Candidate, Kept, Policy};
use ringtap_reader::{Notice, ReadOptions, directory};

use crate::advice;
use crate::exit::Failures;
use crate::live::duration;
use crate::output::{self, notice};
use crate::sources::Paths;

const DESCRIPTION: &str = "\
By default, clean removes only the rings of successful runs whose rows have all been read. It \
never removes a ring whose writer is known to be alive. A NIXL ring can't show that, and neither \
can a ring that is written from inside gVisor, so --force may remove such a ring if it is idle.

A ring's kernel totals and spans are removed with it. Without --force, clean keeps a ring whose \
spans a running server is waiting to forward.";

const EXAMPLES: &str = "\
# See what would be removed
ringtap clean --dry-run

# Also remove failed runs and unread rows, if they are at least a day old
ringtap clean --force --older-than 1d";

#[derive(clap::Args)]
#[command(before_help = DESCRIPTION, after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    paths: Paths,

    /// Print what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,

    /// Remove only files that are at least this old, such as 1h. A ring's age counts from when its
    /// run ended cleanly, or otherwise from when it was created
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    older_than: Option<Duration>,

    /// Also remove failed runs, rings with unread rows, and the record of evicted rings. Crashed
    /// runs, NIXL's rings, copies and truncated rings go only if they don't change for one second
    #[arg(long)]
    force: bool,
}

pub fn run(args: Args) -> Result<()> {
    let policy = Policy::new().force(args.force).older_than(args.older_than.unwrap_or_default());
    let mut failures = Failures::default();
    let mut candidates = Vec::new();
    for path in args.paths.sources(&ReadOptions::new()).existing(&mut output::report) {
        let is_directory = path.is_dir();
        let files = if is_directory { directory::all_paths(&path) } else { Ok(vec![path]) };
        let files = match files {
            Ok(files) => files,
            Err(error) => {
                failures.report(error);
                continue;
            }
        };
        for file in files {
            match Candidate::inspect(&file, policy.named(!is_directory)) {
                Ok(Ok(candidate)) => candidates.push(candidate),
                Ok(Err(kept)) => report_kept(&file, kept),
                Err(error) if is_directory => output::report(Notice::Skipped(error)),
                Err(error) => failures.report(error),
            }
        }
    }
    // Some files must be seen not to change for a second. Inspecting them all before removing any
    // lets them share that second.
    for candidate in candidates {
        let path = candidate.path().to_owned();
        match candidate.remove(args.dry_run) {
            Ok(Ok(())) => {
                let verb = if args.dry_run { "would remove" } else { "removed" };
                output::write(format!("{verb} {}\n", printable_path(&path)))?;
            }
            Ok(Err(kept)) => report_kept(&path, kept),
            Err(error) => failures.report(error),
        }
    }
    failures.into_result()
}

fn report_kept(path: &Path, kept: Kept) {
    notice(format_args!("keeping {}: {kept}{}", printable_path(path), advice::for_kept(kept)));
}
