//! Ctrl-C and SIGTERM, turned into a request to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::{Handle, Signals};

/// A flag that a signal sets, to ask the command to stop.
#[derive(Clone)]
pub struct Interrupt {
    requested: Arc<AtomicBool>,
    signals: Handle,
}

impl Interrupt {
    /// Starts listening for SIGINT and SIGTERM.
    ///
    /// The command has `grace` to stop after a signal. If it is still running then, for example
    /// because its output is blocked, the signal's default action ends it.
    pub fn listen(grace: Duration) -> std::io::Result<Self> {
        let mut signals = Signals::new([SIGINT, SIGTERM])?;
        let interrupt = Self { requested: Arc::default(), signals: signals.handle() };
        let flag = interrupt.requested.clone();
        std::thread::Builder::new().name("signals".into()).spawn(move || {
            if let Some(signal) = signals.forever().next() {
                // The flag guards no other data.
                flag.store(true, Ordering::Relaxed);
                std::thread::sleep(grace);
                let _ = signal_hook::low_level::emulate_default_handler(signal);
            }
        })?;
        Ok(interrupt)
    }

    /// Treats `signal` as a request to stop too.
    pub fn add_signal(&self, signal: i32) -> std::io::Result<()> {
        self.signals.add_signal(signal)
    }

    /// Returns `true` once a signal has arrived.
    pub fn is_requested(&self) -> bool {
        self.requested.load(Ordering::Relaxed)
    }
}
