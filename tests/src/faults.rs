//! Processes and jobs that follow a script until they hang or fail, and their diagnosis.

use std::path::Path;

use serde_json::Value;

use crate::{Running, Scratch, ringtap, run, workload};

/// Holds the name of the workload's scenario that reads the scripts.
pub struct Scripted(pub &'static str);

impl Scripted {
    /// Starts a process, and waits until it has taken its script's last step.
    pub fn start(&self, ring: &Path, script: &str, variables: &[(&str, &str)]) -> Running {
        let process = Running::start(workload(self.0, ring).arg(script).envs(variables.to_vec()));
        process.wait_for_stdout("waiting\n");
        process
    }

    /// Starts one rank for each script, with the rings `rank0` and so on.
    pub fn job<const N: usize>(&self, scratch: &Scratch, scripts: [&str; N]) -> [Running; N] {
        std::array::from_fn(|rank| {
            let [number, size] = [rank, N].map(|number| number.to_string());
            let variables = [("RANK", &*number), ("WORLD_SIZE", &size), ("RINGTAP_RUN", "run7")];
            self.start(&scratch.path(format!("rank{rank}")), scripts[rank], &variables)
        })
    }
}

#[track_caller]
pub fn diagnose(path: &Path, flags: &[&str]) -> Value {
    let text = run(ringtap().args(["diagnose", "--json"]).arg(path).args(flags)).success();
    serde_json::from_str(&text).unwrap()
}
