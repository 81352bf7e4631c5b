//! ringtap beside its peers. With no arguments it runs every group; otherwise those named.

mod diagnose;
mod dump;
mod end_to_end;
mod harness;
mod iceoryx;
mod instructions;
mod kernels;
mod languages;
mod launched;
mod probe;
mod push;
mod readers;
mod record;
mod scopes;
mod spans;
mod support;
#[path = "../../../tests/tests/report/synthetic.rs"]
mod synthetic;
mod trace_files;

use anyhow::{Result, bail};

type Group = (&'static str, fn() -> Result<()>);

const GROUPS: &[Group] = &[
    ("spsc", push::spsc),
    ("instructions", instructions::run),
    ("mpsc", push::mpsc),
    ("contended", push::contended),
    ("slowest", push::slowest),
    ("end-to-end", end_to_end::run),
    ("dump", dump::run),
    ("kernels", kernels::record),
    ("overhead", kernels::overhead),
    ("scopes", scopes::run),
    ("first-record", scopes::first_record),
    ("spans", spans::record),
    ("analysis", spans::analyze),
    ("trace-files", trace_files::run),
    ("fold", readers::fold),
    ("serve", readers::serve),
    ("tail", readers::tail),
    ("record", record::speed),
    ("record-memory", record::memory),
    ("recorded-day", record::read_a_day),
    ("diagnose", diagnose::run),
    ("c", languages::c),
    ("python", languages::python),
    ("nvtx", launched::nvtx),
    ("opencl", launched::opencl),
    ("python-start", launched::python_start),
    ("pytorch", launched::pytorch),
];

fn main() -> Result<()> {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    let wanted: Vec<&str> = wanted.iter().map(String::as_str).collect();
    // The parts that it plays as its own child.
    match wanted[..] {
        [dump::PEER_COMMAND, ring] => return dump::writeln_loop(ring),
        [end_to_end::CONSUMER_COMMAND, ring] => return end_to_end::consume(ring),
        [diagnose::MEASURE_COMMAND, label, ref paths @ ..] => {
            return diagnose::measure(label, paths);
        }
        [scopes::RACE_COMMAND] => return scopes::race(),
        [instructions::PUSH_COMMAND, queue, count] => {
            return instructions::push(queue, count.parse()?);
        }
        _ => {}
    }
    let names: Vec<_> = GROUPS.iter().map(|(name, _)| *name).collect();
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(name)) {
        bail!("no group {unknown:?}; there are {}", names.join(", "));
    }
    support::raise_descriptor_limit()?;
    let mut groups = GROUPS.iter().filter(|(name, _)| wanted.is_empty() || wanted.contains(name));
    groups.try_for_each(|(_, run)| run())
}
