//! What `ringtap run` costs a program: an NVTX range, an OpenCL launch, PyTorch's work, and Python's start.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ringtap_reader::{ReadOptions, Ring};

use crate::harness::{Race, time};
use crate::languages::Sampler;
use crate::scopes::two_reads;
use crate::support::{Scratch, ringtap, root, succeed};

/// One process can be a little faster than another of the same program, so several take turns.
const JOBS: usize = 3;

/// Returns a command with the variables that `ringtap run` sets.
fn recorded(program: impl AsRef<Path>) -> Result<Command> {
    recorded_from("hooks", program)
}

fn recorded_from(hooks: &str, program: impl AsRef<Path>) -> Result<Command> {
    let mut printer = Command::new(ringtap()?);
    printer.env("RINGTAP_HOOK_DIR", root().join("tools/bench/target").join(hooks));
    let printed = printer.args(["run", "--print-env=plain"]).output()?;
    ensure!(printed.status.success(), "{}", String::from_utf8_lossy(&printed.stderr));
    let mut command = Command::new(program.as_ref());
    command.envs(String::from_utf8(printed.stdout)?.lines().filter_map(|it| it.split_once('=')));
    Ok(command)
}

/// Returns how many executions of a kernel the rings have, to show that the hooks were on.
fn executions(scratch: &Scratch, kernel_id: &str) -> Result<u64> {
    let mut count = 0;
    for entry in scratch.path("").read_dir()? {
        let Ok(ring) = Ring::open(entry?.path(), &ReadOptions::new()) else { continue };
        let kernels = ring.kernels()?.unwrap_or_default().kernels;
        let kernel = kernels.iter().find(|kernel| kernel.id == kernel_id);
        count += kernel.map_or(0, |kernel| kernel.metrics.executions);
    }
    Ok(count)
}

pub fn nvtx() -> Result<()> {
    let scratch = Scratch::new()?;
    let directory = root().join("tools/bench/target/nvtx");
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "install", "--quiet", "--upgrade", "nvidia-nvtx==13.0.85", "--target"]);
    succeed(pip.arg(&directory))?;
    let mut compiler = Command::new("cc");
    compiler.args(["-O2", "-Invidia/cu13/include", "-o", "nvtx"]).current_dir(&directory);
    succeed(compiler.arg(root().join("tools/bench/languages/nvtx.c")).arg("-ldl"))?;
    let program = Sampler::start(&mut recorded(directory.join("nvtx"))?, &scratch)?;
    const FLOOR: &str = "two reads of the cycle counter";
    Race::new("an NVTX range, through the injected library")
        .enter("push and pop, text", || program.sample("text"))
        .enter("push and pop, registered string", || program.sample("registered"))
        .enter("push and pop, step number", || program.sample("numbered"))
        .enter("start and end", || program.sample("started"))
        .enter(FLOOR, two_reads)
        .run(201)
        .ratio("push and pop, text", FLOOR, Some(2.5))
        .ratio("push and pop, registered string", FLOOR, Some(2.5))
        .ratio("push and pop, step number", FLOOR, None)
        .ratio("start and end", FLOOR, None);
    ensure!(executions(&scratch, "model:matmul")? == 202 * 20_000, "ranges are missing");
    Ok(())
}

pub fn opencl() -> Result<()> {
    const ROUNDS: usize = 101;
    /// `COUNT` in the program.
    const LAUNCHES: usize = 1000;
    const EVENTS: &str = "bare, with its own profiling events";
    let scratch = Scratch::new()?;
    let program = root().join("tools/bench/target/opencl");
    let mut compiler = Command::new("cc");
    compiler.arg("-O2").arg(root().join("tools/bench/languages/opencl.c"));
    succeed(compiler.args(["-lOpenCL", "-o"]).arg(&program))?;
    let layered = Sampler::start(&mut recorded(&program)?, &scratch)?;
    let bare = Sampler::start(Command::new(&program).env_remove("OPENCL_LAYERS"), &scratch)?;
    for (what, title) in
        [("queued", "with one wait for them all"), ("waited", "with a wait for each")]
    {
        Race::new(format!("launches of an empty OpenCL kernel, {title}"))
            .enter("recorded", || layered.sample(what))
            .enter(EVENTS, || bare.sample(&format!("{what} with events")))
            .enter("bare", || bare.sample(what))
            .run(ROUNDS)
            .extra_time("recorded", "bare")
            .ratio("recorded", "bare", None)
            .ratio("recorded", EVENTS, None);
    }
    let expected = 2 * (ROUNDS + 1) * LAUNCHES;
    ensure!(executions(&scratch, "empty")? == expected as u64, "launches are missing");
    Ok(())
}

pub fn python_start() -> Result<()> {
    // A version manager's wrapper script would take longer than Python itself.
    let found =
        Command::new("python3").args(["-c", "import sys; print(sys.executable)"]).output()?;
    let python = String::from_utf8(found.stdout)?.trim_end().to_owned();
    let sample = |command: &mut Command| time(1, || succeed(command).expect("Python runs"));
    let scratch = Scratch::new()?;
    let mut bare = Command::new(&python);
    let mut hooked = recorded(&python)?;
    let mut uncached = recorded_from("uncompiled-hooks", &python)?;
    let mut launched = Command::new(ringtap()?);
    launched.args(["run", "--quiet", &python]);
    launched.env("RINGTAP_HOOK_DIR", root().join("tools/bench/target/hooks"));
    for command in [&mut bare, &mut hooked, &mut uncached, &mut launched] {
        command.args(["-c", "pass"]).env_remove("PYTHONDONTWRITEBYTECODE");
        command.env("RINGTAP_DIR", scratch.path(""));
    }
    uncached.env("PYTHONDONTWRITEBYTECODE", "1");
    Race::new("Python's start and exit")
        .enter("with the hooks", || sample(&mut hooked))
        .enter("with the hooks and no cached bytecode", || sample(&mut uncached))
        .enter("with the hooks and a launcher of its own", || sample(&mut launched))
        .enter("bare", || sample(&mut bare))
        .run(201)
        .difference("with the hooks", "bare", 10e6)
        .difference("with the hooks and no cached bytecode", "bare", 10e6)
        .extra_time("with the hooks and a launcher of its own", "bare");
    Ok(())
}

/// Some copies of one PyTorch job, which take turns.
struct Jobs {
    samplers: Vec<Sampler>,
    turn: Cell<usize>,
}

impl Jobs {
    fn start(scratch: &Scratch, name: &str, is_recorded: bool, ranks: u32) -> Result<Self> {
        let python = std::env::var_os("TORCH_PYTHON").map(PathBuf::from);
        let python = python.context("set TORCH_PYTHON to a Python that has PyTorch")?;
        let start = |number| {
            let mut job = if is_recorded { recorded(&python)? } else { Command::new(&python) };
            job.arg(root().join("tools/bench/languages/ddp.py")).env("GLOO_SOCKET_IFNAME", "lo");
            job.arg(scratch.path(&format!("{name}-{ranks}-{number}"))).arg(ranks.to_string());
            Sampler::start(&mut job, scratch)
        };
        Ok(Self { samplers: (0..JOBS).map(start).collect::<Result<_>>()?, turn: Cell::new(0) })
    }

    fn sample(&self, what: &str) -> f64 {
        self.samplers[self.turn.replace(self.turn.get() + 1) % JOBS].sample(what)
    }
}

pub fn pytorch() -> Result<()> {
    let scratch = Scratch::new()?;
    let recorded = Jobs::start(&scratch, "recorded", true, 2)?;
    let bare = Jobs::start(&scratch, "bare", false, 2)?;
    let control = Jobs::start(&scratch, "control", false, 2)?;
    for what in ["default buckets", "4 MiB buckets"] {
        Race::new(format!("a DDP step, with two ranks on gloo and {what}"))
            .enter("recorded", || recorded.sample(what))
            .enter("bare", || bare.sample(what))
            .enter("bare, in other processes", || control.sample(what))
            .run(451)
            .ratio("recorded", "bare", Some(1.01))
            .ratio("bare, in other processes", "bare", None);
    }
    // A second rank may still be in its last step.
    ensure!(executions(&scratch, "SGD.step")? >= 4 * 452 - 1, "optimizer steps are missing");
    drop((recorded, bare, control));

    // With one rank nothing crosses a socket, so little but the hook differs.
    let recorded = Jobs::start(&scratch, "recorded", true, 1)?;
    let bare = Jobs::start(&scratch, "bare", false, 1)?;
    for what in ["waited", "asynchronous"] {
        Race::new(format!("a small all_reduce in a group of one, {what}"))
            .enter("recorded", || recorded.sample(what))
            .enter("bare", || bare.sample(what))
            .run(201)
            .extra_time("recorded", "bare");
    }
    Ok(())
}
