//! Records from C and from Python. Each is a child that takes a sample when it is told to.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use ringtap_writer::{MpscWriter, SpscWriter};

use crate::harness::Race;
use crate::push::{PUSHES, push_mpsc, push_spsc};
use crate::support::{CAPACITY, Drain, Scratch, Spawned, root, succeed};

pub struct Sampler(RefCell<Spawned>);

impl Sampler {
    pub fn start(command: &mut Command, scratch: &Scratch) -> Result<Self> {
        command.env("RINGTAP_DIR", scratch.path("")).env("RINGTAP_CAPACITY", CAPACITY.to_string());
        let sampler = Self(RefCell::new(Spawned(
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?,
        )));
        sampler.answer().context("it did not start")?;
        Ok(sampler)
    }

    fn answer(&self) -> Option<f64> {
        BufReader::new(self.0.borrow_mut().0.stdout.as_mut()?).lines().next()?.ok()?.parse().ok()
    }

    pub fn sample(&self, what: &str) -> f64 {
        writeln!(self.0.borrow_mut().0.stdin.as_mut().expect("a pipe"), "{what}")
            .expect("the child lives");
        self.answer().expect("a sample")
    }
}

fn drained(ns: f64, drain: &mut Drain) -> f64 {
    assert_eq!(drain.all(), PUSHES);
    ns
}

pub fn c() -> Result<()> {
    let (scratch, prefix) = (Scratch::new()?, root().join("tools/bench/target/c"));
    succeed(Command::new(root().join("crates/ffi/install.sh")).arg(&prefix))?;
    let mut compiler = Command::new("cc");
    compiler.arg("-O2").arg(root().join("tools/bench/languages/emit.c"));
    succeed(
        compiler
            .args(["-Iinclude", "-Llib", "-lringtap", "-Wl,-rpath,$ORIGIN/lib", "-o", "emit"])
            .current_dir(&prefix),
    )?;
    let c = Sampler::start(&mut Command::new(prefix.join("emit")), &scratch)?;
    let (mpsc, mut spsc) = (
        MpscWriter::create(&scratch.options("mpsc"))?,
        SpscWriter::create(&scratch.options("spsc"))?,
    );
    let [a, b, c_mpsc, c_spsc] =
        ["mpsc", "spsc", "c-mpsc", "c-spsc"].map(|name| Drain::of(Some(&scratch.path(name))));
    let (mut a, mut b, mut c_mpsc, mut c_spsc) = (a?, b?, c_mpsc?, c_spsc?);
    Race::new("an emit from C, through the shared library")
        .enter("C, MPSC", || drained(c.sample("mpsc"), &mut c_mpsc))
        .enter("Rust, MPSC", || drained(push_mpsc(&mpsc, PUSHES), &mut a))
        .enter("C, SPSC", || drained(c.sample("spsc"), &mut c_spsc))
        .enter("Rust, SPSC", || drained(push_spsc(&mut spsc, PUSHES), &mut b))
        .run(201)
        .difference("C, MPSC", "Rust, MPSC", 3.0)
        .difference("C, SPSC", "Rust, SPSC", 3.0);
    Ok(())
}

pub fn python() -> Result<()> {
    let (scratch, environment) = (Scratch::new()?, root().join("tools/bench/target/python"));
    succeed(Command::new("python3").args(["-m", "venv"]).arg(&environment))?;
    let mut pip = Command::new(environment.join("bin/pip"));
    succeed(
        pip.args(["install", "--quiet", "--force-reinstall", "prometheus_client"]).arg(root()),
    )?;
    let start = |script: &str| {
        let script = root().join("tools/bench/languages").join(script);
        Sampler::start(Command::new(environment.join("bin/python")).arg(script), &scratch)
    };
    let python = start("emit.py")?;
    let mut drain = Drain::of(Some(&scratch.path("python")))?;
    Race::new("an emit from Python")
        .enter("ringtap", || drained(python.sample("ringtap"), &mut drain))
        .enter("prometheus_client inc()", || python.sample("peer"))
        .run(41)
        .ratio("ringtap", "prometheus_client inc()", Some(0.5));

    let python = start("timed.py")?;
    let mut drain = Drain::of(Some(&scratch.path("python-timed")))?;
    let results = Race::new("a `with` block in Python, with default settings")
        .enter("timed block", || drained(python.sample("timer"), &mut drain))
        .enter("timed block, process-wide", || python.sample("process-wide"))
        .enter("span", || python.sample("span"))
        .enter("child span", || python.sample("child"))
        .enter("empty", || python.sample("empty"))
        .enter("empty, reused", || python.sample("reused"))
        .run(101);
    let targets = [
        ("timed block", 1.5),
        ("timed block, process-wide", 1.5),
        ("span", 3.0),
        ("child span", 3.0),
    ];
    for (ours, at_most) in targets {
        results.ratio(ours, "empty", Some(at_most)).ratio(ours, "empty, reused", None);
    }
    Ok(())
}
