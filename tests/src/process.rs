use std::io::{Read, Write};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use rustix::process::{Pid, Signal, kill_process};

use crate::{becomes_true, wait_until};

/// How the variables start that set up rings, or that give a process its rank, job and run.
const SETTINGS: [&str; 13] = [
    "RINGTAP_",
    "NIXL_",
    "OTEL_",
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "TORCHELASTIC_",
    "SLURM_",
    "ENVIRONMENT",
    "OMPI_",
    "PMI_",
    "PMIX_",
    "MPI_LOCALRANKID",
];

/// A binary of this package, with none of the caller's settings for rings, and not the caller's rank.
pub fn program(name: &str) -> Command {
    let deps = std::env::current_exe().unwrap();
    let path = deps.ancestors().map(|dir| dir.join(name)).find(|path| path.is_file()).unwrap();
    let mut words = crate::sandbox::emulator().into_iter().chain([path.into()]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    for (variable, _) in std::env::vars_os() {
        if SETTINGS.iter().any(|prefix| variable.to_string_lossy().starts_with(prefix)) {
            command.env_remove(variable);
        }
    }
    command
}

pub fn ringtap() -> Command {
    program("ringtap-under-test")
}

/// A writing process, which plays one of the scenarios in `bin/workload` on `ring`.
pub fn workload(scenario: &str, ring: &Path) -> Command {
    let mut command = program("workload");
    command.arg(scenario).env("RINGTAP_DIR", ring.parent().unwrap());
    if scenario.ends_with("fork") {
        // In a forked child, all that the other threads held looks leaked to a sanitizer.
        command.env("ASAN_OPTIONS", "detect_leaks=0");
    }
    command.env("RINGTAP_NAME", ring.file_name().unwrap());
    command
}

#[track_caller]
pub fn run(command: &mut Command) -> Finished {
    Running::start(command).finish()
}

#[track_caller]
pub fn run_with_input(command: &mut Command, input: impl AsRef<[u8]>) -> Finished {
    let mut running = Running::start(command);
    // A command may rightly end before it has read everything.
    let _ = running.child.stdin.as_mut().unwrap().write_all(input.as_ref());
    running.finish()
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Asserts status 0, and gives standard output.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.status.success(), "{}: {}", self.status, self.stderr);
        self.stdout
    }

    /// Asserts this status, and gives standard error.
    #[track_caller]
    pub fn failure(self, status: i32) -> String {
        assert_eq!(self.status.code(), Some(status), "{}", self.stderr);
        self.stderr
    }
}

/// A process whose output is collected as it comes. Dropping it kills it.
///
/// A line can take several writes, so only whole lines are shown while it runs.
pub struct Running {
    child: Child,
    stdout: Collected,
    stderr: Collected,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let stdout = Collected::from(child.stdout.take().unwrap());
        let stderr = Collected::from(child.stderr.take().unwrap());
        Self { child, stdout, stderr }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn send(&mut self, input: impl AsRef<[u8]>) {
        self.child.stdin.as_mut().unwrap().write_all(input.as_ref()).unwrap();
    }

    pub fn close_input(&mut self) {
        self.child.stdin = None;
    }

    pub fn stdout(&self) -> String {
        self.stdout.whole_lines()
    }

    pub fn stderr(&self) -> String {
        self.stderr.whole_lines()
    }

    #[track_caller]
    pub fn wait_for_stdout(&self, text: &str) {
        assert!(
            becomes_true(|| self.stdout().contains(text)),
            "no {text:?} in {}{}",
            self.stdout(),
            self.stderr()
        );
    }

    #[track_caller]
    pub fn wait_for_stderr(&self, text: &str) {
        assert!(becomes_true(|| self.stderr().contains(text)), "no {text:?} in {}", self.stderr());
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// `kill -9`, and waits until it is gone.
    pub fn kill(self) -> Finished {
        self.end_with(Signal::KILL)
    }

    /// SIGTERM, and waits until it is gone.
    pub fn terminate(self) -> Finished {
        self.end_with(Signal::TERM)
    }

    /// Closes its input, and waits for it to end by itself.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        self.close_input();
        self.wait()
    }

    fn end_with(self, signal: Signal) -> Finished {
        self.signal(signal);
        self.wait()
    }

    #[track_caller]
    fn wait(mut self) -> Finished {
        wait_until("the process ends", || self.child.try_wait().unwrap().is_some());
        Finished {
            status: self.child.wait().unwrap(),
            stdout: self.stdout.finish(),
            stderr: self.stderr.finish(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

struct Collected {
    bytes: Arc<Mutex<Vec<u8>>>,
    thread: Option<JoinHandle<()>>,
}

impl Collected {
    fn from(mut pipe: impl Read + Send + 'static) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let collected = bytes.clone();
        let thread = std::thread::spawn(move || {
            let mut chunk = vec![0; 1 << 16];
            while let Ok(len @ 1..) = pipe.read(&mut chunk) {
                collected.lock().unwrap().extend(&chunk[..len]);
            }
        });
        Self { bytes, thread: Some(thread) }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into()
    }

    fn whole_lines(&self) -> String {
        let mut text = self.text();
        text.truncate(text.rfind('\n').map_or(0, |end| end + 1));
        text
    }

    fn finish(&mut self) -> String {
        self.thread.take().unwrap().join().unwrap();
        self.text()
    }
}
