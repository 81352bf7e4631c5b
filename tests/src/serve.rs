//! `ringtap serve`, and the pages that it gives.

use std::collections::{BTreeMap, HashSet};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use crate::{Running, becomes_true, ringtap};

pub struct Serve {
    pub process: Running,
    pub address: String,
}

/// Each series without `hostname`, which is always `h` or this host's, and its value.
#[derive(Debug)]
pub struct Page(pub BTreeMap<String, f64>);

impl Serve {
    pub fn start(path: &Path, flags: &[&str]) -> Self {
        Self::start_with(Self::command(path).args(flags))
    }

    pub fn command(path: &Path) -> Command {
        let mut command = ringtap();
        command.args(["serve", "--listen=127.0.0.1:0"]).arg(path);
        command
    }

    /// Starts a [`command`](Self::command), which may have been wrapped in another.
    pub fn start_with(command: &mut Command) -> Self {
        let process = Running::start(command);
        process.wait_for_stderr("/metrics\n");
        let address = process.stderr().split('/').nth(2).unwrap().to_owned();
        Self { process, address }
    }

    /// The whole response, which is empty if the server hung up.
    pub fn request(&self, text: &str) -> String {
        let (mut stream, mut response) =
            (TcpStream::connect(&self.address).unwrap(), String::new());
        let _ =
            stream.write_all(text.as_bytes()).and_then(|()| stream.read_to_string(&mut response));
        response
    }

    pub fn get(&self, path: &str) -> String {
        self.request(&format!("GET {path} HTTP/1.1\r\nHost: ringtap\r\n\r\n"))
    }

    /// Scrapes, and checks what promtool does not.
    pub fn page(&self) -> Page {
        let response = self.get("/metrics");
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        assert!(
            head.starts_with("HTTP/1.1 200") && head.contains("text/plain; version=0.0.4"),
            "{head}"
        );
        let (mut page, mut families, mut family) = (BTreeMap::new(), HashSet::new(), "");
        let (mut last_bucket, mut whole_lines) = (0.0, HashSet::new());
        for line in body.lines().filter(|line| !line.starts_with("# HELP")) {
            if let Some(declaration) = line.strip_prefix("# TYPE ") {
                family = declaration.split(' ').next().unwrap();
                assert!(families.insert(family), "{family} is in two groups");
                continue;
            }
            let (series, value) = line.rsplit_once(' ').unwrap();
            assert!(
                series.starts_with(family) && whole_lines.insert(series),
                "{line} is astray or twice"
            );
            let value: f64 = value.parse().unwrap();
            match series[family.len()..].split('{').next().unwrap() {
                "_bucket" => assert!(std::mem::replace(&mut last_bucket, value) <= value, "{line}"),
                "_count" => assert_eq!(std::mem::take(&mut last_bucket), value, "{line}"),
                _ => {}
            }
            page.insert(without_hostname(series), value);
        }
        Page(page)
    }

    /// Gives the first page on which the series has this value, or with `None` is absent.
    #[track_caller]
    pub fn wait_for(&self, series: &str, value: impl Into<Option<f64>>) -> Page {
        let (value, mut page) = (value.into(), self.page());
        let arrived = becomes_true(|| {
            page = self.page();
            page.0.get(series).copied() == value
        });
        assert!(arrived, "{series} is not {value:?} in {page:#?}{}", self.process.stderr());
        page
    }
}

impl Page {
    #[track_caller]
    pub fn at(&self, series: &str) -> f64 {
        *self.0.get(series).unwrap_or_else(|| panic!("no {series} in {self:#?}"))
    }
}

fn without_hostname(series: &str) -> String {
    let (before, rest) = series.split_once("hostname=\"").unwrap();
    let after = rest.split_once('"').unwrap().1;
    match before.strip_suffix(',') {
        Some(before) => before.to_owned() + after,
        None => (before.to_owned() + after.trim_start_matches(',')).replace("{}", ""),
    }
}
