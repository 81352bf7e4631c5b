//! A process that starts others, as a launcher, a wrapper or a rank does.
#![allow(unsafe_code)]

use std::time::Duration;

use ringtap_tests::program;
use ringtap_writer::{Options, Tracer};

use crate::say_and_wait;
use crate::system::{in_a_child, wait_for};

/// Takes the steps of `script`, which are separated by spaces.
///
/// - `NAME=VALUE` sets a variable, and `unset:NAME` removes one.
/// - `label:RANK` and `rank:RANK/SIZE` set those options for the next ring.
/// - `ring:NAME` creates a ring, with the default name if NAME is empty.
/// - `work:MS` records a `matmul` of that length, a span and a `loss` in the latest ring.
/// - `fork{ ... }` and `exec{ ... }` run steps in a child, and wait for it.
/// - `wait` prints `waiting`, and waits for the end of standard input.
/// - `_exit:CODE` ends the process without its exit handlers.
pub fn follow(script: &str) {
    let mut steps = script.split_whitespace();
    let mut label = None;
    let mut rank = None;
    let mut rings = Vec::new();
    while let Some(step) = steps.next() {
        match step.split_once(':').unwrap_or((step, "")) {
            ("fork{", _) => {
                let block = take_block(&mut steps);
                wait_for(in_a_child(|| follow(&block)));
            }
            ("exec{", _) => {
                let mut child = program("workload");
                child.envs(std::env::vars_os()).args(["family", &take_block(&mut steps)]);
                assert!(child.status().unwrap().success());
            }
            ("label", text) => label = Some(text),
            ("rank", text) => rank = text.split_once('/'),
            ("ring", name) => {
                let mut options = Options::from_env().unwrap();
                if !name.is_empty() {
                    options = options.name(name);
                }
                if let Some(label) = label.take() {
                    options = options.label("rank", label);
                }
                if let Some((rank, size)) = rank.take() {
                    options = options.rank(rank.parse().unwrap(), size.parse().unwrap());
                }
                rings.push(Tracer::create(&options).unwrap());
            }
            ("work", millis) => {
                let tracer = rings.last().unwrap();
                let time = Duration::from_millis(millis.parse().unwrap());
                tracer.kernels().kernel("matmul").record(time, true);
                tracer.kernels().record_value("loss", 0.5);
                drop(tracer.span_for("step-1", "step", ""));
            }
            ("wait", _) => say_and_wait("waiting"),
            // SAFETY: it takes no pointers.
            ("_exit", code) => unsafe { libc::_exit(code.parse().unwrap()) },
            // SAFETY: the process has one thread.
            ("unset", name) => unsafe { std::env::remove_var(name) },
            _ => {
                let (name, value) = step.split_once('=').expect(step);
                // SAFETY: the process has one thread.
                unsafe { std::env::set_var(name, value) }
            }
        }
    }
}

/// Returns the steps up to the brace that closes the block.
fn take_block<'a>(steps: &mut impl Iterator<Item = &'a str>) -> String {
    let mut depth = 1;
    let block = steps.take_while(|step| {
        depth += i32::from(step.ends_with('{')) - i32::from(*step == "}");
        depth > 0
    });
    Vec::from_iter(block).join(" ")
}
