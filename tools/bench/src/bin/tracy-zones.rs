//! For each line of input, times some Tracy zones, and prints the nanoseconds of one.
//!
//! It is a program of its own, because Tracy starts a thread and listens on loopback as soon as it is
//! loaded. With no viewer, Tracy's queue only grows, which slows each zone. So this connects to its
//! own Tracy as a viewer would, discards what arrives, and lets the queue empty between samples.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

const ZONES: u32 = 20_000;
/// The version of the protocol in tracy-client-sys 0.31.
const PROTOCOL_VERSION: u32 = 83;
/// Tracy's thread looks at its queue every 10 ms when it is idle.
const QUIET: Duration = Duration::from_millis(25);

fn main() -> Result<()> {
    let _client = tracy_client::Client::start();
    let port: u16 = std::env::var("TRACY_PORT")?.parse()?;
    let connect = |_| {
        std::thread::sleep(Duration::from_millis(20));
        TcpStream::connect(("127.0.0.1", port)).ok()
    };
    let mut viewer = (0..500).find_map(connect).context("Tracy does not listen")?;
    viewer.write_all(&[&b"TracyPrf"[..], &PROTOCOL_VERSION.to_le_bytes()].concat())?;
    let mut welcome = [0];
    viewer.read_exact(&mut welcome)?;
    anyhow::ensure!(welcome == [1], "Tracy refused the handshake with {welcome:?}");
    let (arrived, arrivals) = mpsc::channel();
    std::thread::spawn(move || {
        let mut bytes = vec![0; 1 << 20];
        while viewer.read(&mut bytes).is_ok_and(|len| len > 0) && arrived.send(()).is_ok() {}
    });

    println!("0");
    for _order in std::io::stdin().lines() {
        let start = Instant::now();
        for _ in 0..ZONES {
            let _zone = tracy_client::span!("matmul");
        }
        let elapsed = start.elapsed();
        arrivals.recv().context("Tracy has stopped sending")?;
        while arrivals.recv_timeout(QUIET).is_ok() {}
        println!("{}", elapsed.as_nanos() as f64 / f64::from(ZONES));
    }
    Ok(())
}
