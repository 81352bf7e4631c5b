//! The text that `ringtap run` prints when its command has ended.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use ringtap_analysis::{Unit, signal_name};
use ringtap_export::short_name;
use ringtap_launch::{KernelTime, Process, Report, Watched};
use ringtap_model::text::{printable, printable_path};
use ringtap_reader::{Identity, WriterState};

use super::devices::Devices;
use crate::output::table::{self, Column};
use crate::output::units::{self, Show, count, counted};

const MAX_KERNELS: usize = 10;
const MAX_PROCESSES: usize = 8;
const MAX_OPEN: usize = 4;

/// If there is a `diagnosis`, the summary ends with it, and otherwise with the tables of times.
pub fn render(
    report: &Report,
    watched: &Watched,
    status: ExitStatus,
    elapsed: Duration,
    diagnosis: Option<String>,
) -> String {
    let directory = printable_path(&watched.directory);
    let elapsed = Unit::Nanoseconds.short(elapsed.as_nanos() as f64);
    let recorded = match report.processes as u64 {
        0 if watched.removed > 0 || !report.errors.is_empty() => {
            "None of its rings can be read".into()
        }
        0 => "It recorded no NVTX range, collective, optimizer step or device kernel on this host"
            .into(),
        processes => {
            format!("{} recorded in {directory}", counted(processes, "process", "processes"))
        }
    };
    let outcome = outcome(status.code(), status.signal());
    let mut text = format!("ringtap: the command {outcome} after {elapsed}. {recorded}.\n");

    let mut line = |line: String| text += &format!("{}\n", printable(&line));
    let is_routine = |process: &&Process| status.success() && process.is_routine();
    let troubled = Vec::from_iter(report.troubled.iter().filter(|it| !is_routine(it)));
    for process in troubled.iter().take(MAX_PROCESSES) {
        describe(process, status.success()).into_iter().for_each(&mut line);
    }
    if let more @ 1.. = troubled.len().saturating_sub(MAX_PROCESSES) as u64 {
        line(format!(
            "  {} failed or left work open",
            counted(more, "more process", "more processes")
        ));
    }
    if let running @ 1.. = report.running as u64 {
        line(format!("  {} still running", counted(running, "process is", "processes are")));
    }
    if let removed @ 1.. = watched.removed as u64 {
        line(format!("  {} evicted or removed", counted(removed, "ring was", "rings were")));
    }
    for error in report.errors.iter().take(MAX_PROCESSES) {
        line(format!("  {error}"));
    }
    text + &diagnosis.unwrap_or_else(|| {
        let devices = Devices::of(watched);
        let tables = [time_table(&devices.on_host(&report.kernels)), devices.render()];
        Vec::from_iter(tables.into_iter().filter(|table| !table.is_empty())).join("\n")
    })
}

fn outcome(code: Option<i32>, signal: Option<i32>) -> String {
    match (signal, code) {
        (Some(signal), _) => format!("was killed by {}", signal_name(signal)),
        (None, Some(code)) => format!("exited with code {code}"),
        (None, None) => "ended without recording its exit code".into(),
    }
}

fn describe(process: &Process, has_job_succeeded: bool) -> Vec<String> {
    let Process { identity: Identity { program, pid, role, .. }, ending, open, .. } = process;
    let mut name = match role.rank_name() {
        Some(rank) => format!("{rank} ({program}, pid {pid})"),
        None => format!("{program} (pid {pid})"),
    };
    if role.attempt > 0 {
        name += &format!(" of restart {}", role.attempt);
    } else if has_job_succeeded && role.rank.is_some() && process.has_failed() {
        name += " of the first attempt";
    }
    let mut lines = vec![match process.writer {
        WriterState::Alive => format!("  {name} is still running"),
        _ => format!("  {name} {}", outcome(ending.exit_code, ending.signal)),
    }];
    let headline = ending.exception.iter().filter_map(|text| text.lines().next());
    lines.extend(headline.map(|headline| format!("    {headline}")));
    lines.extend(process.failed_collective.iter().map(|it| {
        let duration = Unit::Nanoseconds.short(it.duration_ns as f64);
        format!("    {} failed after {duration}", it.describe())
    }));
    // The newest are the innermost.
    for activity in open.iter().rev().take(MAX_OPEN) {
        let thread = units::thread(&activity.thread);
        let duration = units::running_time(activity.duration_ns, true);
        let name = units::activity(activity);
        lines.push(format!("    thread {thread} was in {name} for {duration}"));
    }
    if let more @ 1.. = open.len().saturating_sub(MAX_OPEN) as u64 {
        lines.push(format!(
            "    {} open too",
            counted(more, "older activity was", "older activities were")
        ));
    }
    lines
}

fn time_table(kernels: &[&KernelTime]) -> String {
    let shown = &kernels[..kernels.len().min(MAX_KERNELS)];
    let columns = [
        Column::number("TOTAL"),
        Column::number("EXECUTIONS"),
        Column::number("FAILED").only_if(shown.iter().any(|it| it.metrics.failed > 0)),
        Column::number("MEAN"),
        Column::number("MAX"),
        Column::number("BYTES").only_if(shown.iter().any(|it| it.metrics.message_bytes > 0)),
        Column::text("KERNEL"),
    ];
    let rows = shown.iter().map(|KernelTime { id, metrics }| {
        let time = Unit::Nanoseconds;
        [
            time.full(metrics.latency.sum()),
            count(metrics.executions),
            count(metrics.failed),
            time.mean(metrics.latency.mean()),
            time.full(metrics.latency.max().into()),
            if metrics.messages > 0 {
                Unit::Bytes.full(metrics.message_bytes.into())
            } else {
                "-".into()
            },
            short_name(id).into(),
        ]
    });
    let table = table::render(columns, rows);
    let mut text: String = table.lines().map(|line| format!("  {line}\n")).collect();
    if let more @ 1.. = (kernels.len() - shown.len()) as u64 {
        text +=
            &format!("  `ringtap stats` shows {}\n", counted(more, "more kernel", "more kernels"));
    }
    text
}
