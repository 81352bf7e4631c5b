//! What the long-running commands cost. These have no peer, so each is one figure beside its limit.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ringtap_reader::{ReadOptions, Ring};
use ringtap_writer::{Category, SpscWriter, name};

use crate::harness::{Race, time};
use crate::support::{self, Scratch, Spawned, emit_transfers};

const IDLE: Duration = Duration::from_secs(5);

impl Spawned {
    fn cpu_seconds(&self) -> Result<f64> {
        let mut ns = 0.0;
        for thread in std::fs::read_dir(format!("/proc/{}/task", self.0.id()))? {
            let figures = std::fs::read_to_string(thread?.path().join("schedstat"))?;
            ns += figures.split(' ').next().unwrap_or_default().parse::<f64>()?;
        }
        Ok(ns / 1e9)
    }

    /// What is not the rings' own pages, or the program's.
    fn own_mib(&self) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let kib =
            status.lines().find_map(|line| line.strip_prefix("RssAnon:")).context("no RssAnon")?;
        Ok(kib.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    }

    fn report_idle(&self, what: &str) -> Result<()> {
        std::thread::sleep(Duration::from_secs(2));
        let before = self.cpu_seconds()?;
        std::thread::sleep(IDLE);
        let percent = 100.0 * (self.cpu_seconds()? - before) / IDLE.as_secs_f64();
        println!("  {what}, idle: {percent:.2}% of a core, {:.1} MiB of its own", self.own_mib()?);
        Ok(())
    }
}

fn busy_rings(scratch: &Scratch, count: usize) -> Result<Vec<SpscWriter>> {
    let open = |index| {
        let mut writer =
            SpscWriter::create(&scratch.options(&format!("ring{index}")).capacity(64))?;
        emit_transfers(&mut writer, 40);
        Ok(writer)
    };
    (0..count).map(open).collect()
}

pub fn tail() -> Result<()> {
    println!("\ntail, under ulimit -n 1024");
    for count in [1, 1000] {
        let scratch = Scratch::new()?;
        let mut writers = busy_rings(&scratch, count)?;
        let mut command = Command::new("sh");
        command
            .args(["-c", r#"ulimit -n 1024 && exec "$0" tail --event probe "$1""#])
            .arg(support::ringtap()?);
        let mut tail = Spawned(command.arg(scratch.path("")).stdout(Stdio::piped()).spawn()?);
        let mut lines = BufReader::new(tail.0.stdout.take().context("no pipe")?).lines().skip(1);
        tail.report_idle(&format!("{count} rings"))?;
        let delay = |round: u64| {
            std::thread::sleep(Duration::from_millis(50 + round % 10));
            time(1_000_000, || {
                writers[count - 1].emit(Category::CUSTOM, name!("probe"), round);
                assert!(lines.next().is_some());
            })
        };
        println!(
            "  {count} rings, a new row shows within {:.1} ms (the worst of 40)",
            (0..40).map(delay).fold(0.0, f64::max)
        );
    }
    Ok(())
}

struct Serve(Spawned, String);

impl Serve {
    fn start(scratch: &Scratch, flags: &[&str]) -> Result<Self> {
        let mut command = Command::new(support::ringtap()?);
        command.args(["serve", "--listen=127.0.0.1:0"]).args(flags).arg(scratch.path(""));
        let mut child = Spawned::beside_us(command.stderr(Stdio::piped()))?;
        let mut notices = BufReader::new(child.0.stderr.take().context("no pipe")?).lines();
        let address = notices
            .next()
            .context("it did not start")??
            .split('/')
            .nth(2)
            .context("no address")?
            .into();
        std::thread::spawn(|| notices.count());
        Ok(Self(child, address))
    }

    fn scrape(&self) -> String {
        let (mut stream, mut page) =
            (TcpStream::connect(&self.1).expect("it listens"), String::new());
        stream
            .write_all(b"GET /metrics HTTP/1.0\r\n\r\n")
            .and_then(|()| stream.read_to_string(&mut page))
            .expect("a page");
        page
    }
}

/// The server is held still while its ring is filled, so that folding alone is timed.
pub fn fold() -> Result<()> {
    use rustix::process::{Pid, Signal, kill_process};
    const EVENTS: u64 = (1 << 22) - 4;
    let scratch = Scratch::new()?;
    let mut writer = SpscWriter::create(&scratch.options("ring").capacity(1 << 22))?;
    let (serve, ring) =
        (Serve::start(&scratch, &[])?, Ring::open(scratch.path("ring"), &ReadOptions::new())?);
    let signal = |signal| kill_process(Pid::from_child(&serve.0.0), signal).expect("it lives");
    let sample = || {
        signal(Signal::STOP);
        emit_transfers(&mut writer, EVENTS);
        time(EVENTS, || {
            signal(Signal::CONT);
            while ring.status().is_ok_and(|status| status.unread > 0) {
                std::thread::sleep(Duration::from_micros(500));
            }
        })
    };
    Race::new("serve on one core, for each event (50 ns would be 20 million a second)")
        .enter("ringtap serve", sample)
        .run(11);
    ensure!(serve.scrape().lines().any(|line| line.starts_with("agent_tx_requests")
        && line.ends_with(&format!(" {}", 12 * EVENTS / 4))));
    Ok(())
}

pub fn serve() -> Result<()> {
    println!("\nserve");
    let scratch = Scratch::new()?;
    let (_writers, serve) = (busy_rings(&scratch, 1000)?, Serve::start(&scratch, &[])?);
    serve.0.report_idle("1000 rings")?;
    for _ in 0..3 {
        let (started, page) = (Instant::now(), serve.scrape());
        let (lines, ms) = (page.lines().count(), started.elapsed().as_millis());
        println!(
            "  1000 rings, a scrape of {lines} lines: {ms} ms, {:.1} MiB of its own",
            serve.0.own_mib()?
        );
        std::thread::sleep(Duration::from_secs(2));
    }

    let scratch = Scratch::new()?;
    let serve = Serve::start(&scratch, &["--linger=100ms", "--clean"])?;
    print!("  MiB of its own after each 2,500 of 30,000 short-lived rings:");
    for batch in 1..=120 {
        for _ in 0..250 {
            let options = ringtap_writer::Options::new().directory(scratch.path("")).capacity(64);
            emit_transfers(&mut SpscWriter::create(&options)?, 40);
        }
        while std::fs::read_dir(scratch.path(""))?.next().is_some() {
            serve.scrape();
            std::thread::sleep(Duration::from_millis(200));
        }
        if batch % 10 == 0 {
            print!(" {:.1}", serve.0.own_mib()?);
        }
    }
    println!();
    Ok(())
}
