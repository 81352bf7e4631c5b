//! One execution on a device, in a [slot](crate::slots) of the table of launches.

use ringtap_model::devices::{Direction, LaunchState, Operation};

use crate::atomic::Ordering::Relaxed;
use crate::lanes::timeline::Head;
use crate::slots::{self, Words};

/// Each state's status in a slot is its index here plus 1.
const STATES: [LaunchState; 5] = [
    LaunchState::Launched,
    LaunchState::Running,
    LaunchState::Succeeded,
    LaunchState::Failed,
    LaunchState::Unobserved,
];
/// The number of the first direction of a copy. 0 is a kernel, and 1 is a fill.
const FIRST_COPY: u64 = 2;

/// A word of a slot.
#[derive(Debug, Clone, Copy)]
pub enum LaunchWord {
    /// The execution's number in the ring, above its status. It is 0 while the slot is changing.
    State = 0,
    /// A timeline record's [`Head`], which has the kernel's name and the thread.
    Head = 1,
    /// A link to the device.
    Device = 2,
    /// The operation's number in the high half, and the stream's in the low half.
    Work = 3,
    /// The bytes of a copy or a fill.
    Bytes = 4,
    /// The boot time of the launch.
    LaunchedNs = 5,
    /// The boot time of the start, or 0.
    StartNs = 6,
    /// The duration.
    DurationNs = 7,
}

/// What a slot holds from the launch of its execution.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Launched {
    /// How many executions were given a slot before this one.
    pub number: u64,
    /// The kernel's name, and the thread that launched it.
    pub head: Head,
    /// The block of the device.
    pub device: u64,
    /// The number of the stream.
    pub stream: u32,
    /// What the device does.
    pub operation: Operation,
    /// The bytes of a copy or a fill.
    pub bytes: u64,
    /// The boot time of the launch.
    pub launched_ns: u64,
}

/// How far a slot's execution has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Progress {
    /// The state.
    pub state: LaunchState,
    /// The boot time of the start, or 0 if it is not known.
    pub start_ns: u64,
    /// The duration, if the execution has succeeded or failed.
    pub duration_ns: u64,
}

fn status_of(state: LaunchState) -> u8 {
    STATES.iter().position(|it| *it == state).map_or(0, |index| index as u8 + 1)
}

fn state_of(status: u8) -> Option<LaunchState> {
    STATES.get(usize::from(status).checked_sub(1)?).copied()
}

fn encode(operation: Operation) -> u64 {
    match operation {
        Operation::Fill => 1,
        Operation::Copy(direction) => FIRST_COPY + direction as u64,
        _ => 0,
    }
}

fn decode(number: u64) -> Option<Operation> {
    match number {
        0 => Some(Operation::Kernel),
        1 => Some(Operation::Fill),
        _ => Direction::ALL.get((number - FIRST_COPY) as usize).copied().map(Operation::Copy),
    }
}

/// A view of a slot.
#[derive(Debug, Clone, Copy)]
pub struct Slot<'a>(pub &'a Words);

impl Slot<'_> {
    /// Replaces the slot's execution with one that has just been launched.
    #[inline]
    pub fn fill(&self, launched: &Launched) {
        let Launched { number, head, device, stream, operation, bytes, launched_ns } = *launched;
        let work = encode(operation) << 32 | u64::from(stream);
        let record = [head.0, device, work, bytes, launched_ns];
        slots::fill(self.0, number, status_of(LaunchState::Launched), &record);
    }

    /// Moves on the execution with this number, which [`fill`](Self::fill) put in the slot.
    #[inline]
    pub fn advance(&self, number: u64, progress: Progress) {
        let word = |word: LaunchWord| &self.0[word as usize];
        word(LaunchWord::StartNs).store(progress.start_ns, Relaxed);
        word(LaunchWord::DurationNs).store(progress.duration_ns, Relaxed);
        slots::set_status(word(LaunchWord::State), number, status_of(progress.state));
    }

    /// Returns whether the slot has an execution that has not ended.
    pub(crate) fn is_open(&self) -> bool {
        state_of(slots::status(self.0)).is_some_and(LaunchState::is_open)
    }

    /// Returns the slot's execution, or `None` if it has none.
    pub fn read(&self) -> Option<(Launched, Progress)> {
        let [state, head, device, work, bytes, launched_ns, start_ns, duration_ns] =
            slots::copy(self.0);
        let (number, status) = slots::split(state);
        let state = state_of(status)?;
        // The times of the next state are stored before that state is.
        let progress = match state {
            LaunchState::Launched => Progress::default(),
            LaunchState::Succeeded | LaunchState::Failed => {
                Progress { state, start_ns, duration_ns }
            }
            _ => Progress { state, start_ns, duration_ns: 0 },
        };
        let operation = decode(work >> 32)?;
        let stream = work as u32;
        let head = Head(head);
        Some((Launched { number, head, device, stream, operation, bytes, launched_ns }, progress))
    }
}
