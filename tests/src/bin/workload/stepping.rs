//! Runs a thread one instruction at a time, and forks wherever that thread may have just taken a lock.
//!
//! It uses x86-64's trap flag, which raises `SIGTRAP` after each instruction. The writer never blocks
//! that signal.
#![allow(unsafe_code)]

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::SeqCst};

use libc::{REG_EFL, REG_RIP, SIGTRAP, c_int, c_void};
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::system::{ThreadState, in_a_child, wait_for};

const TRAP_FLAG: i64 = 0x100;

const IDLE: u8 = 0;
const FORK_REQUESTED: u8 = 1;
const CHILD_RUNNING: u8 = 2;
const STOPPING: u8 = 3;
static PHASE: AtomicU8 = AtomicU8::new(IDLE);

/// The address of the instruction that the stepped thread has just run, or 0.
static LAST_INSTRUCTION: AtomicUsize = AtomicUsize::new(0);
static FORKER: OnceLock<ThreadState> = OnceLock::new();

/// Runs `work` on another thread. After each of its atomic instructions, this thread forks and waits for
/// a child that runs `child`. Returns the number of forks.
pub fn fork_after_each_atomic(work: fn(), child: impl Fn()) -> usize {
    FORKER.get_or_init(ThreadState::of_this_thread);
    // SAFETY: zeroes are a valid `sigaction`, and the handler has the signature for `SA_SIGINFO`.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = after_an_instruction as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(SIGTRAP, &action, std::ptr::null_mut());
    }
    let stepped = std::thread::spawn(move || {
        // SAFETY: the handler is installed, and sets the trap flag.
        unsafe { libc::raise(SIGTRAP) };
        work();
        while PHASE.compare_exchange(IDLE, STOPPING, SeqCst, SeqCst).is_err() {}
    });
    let mut forks = 0;
    while PHASE.load(SeqCst) != STOPPING {
        if PHASE.load(SeqCst) == FORK_REQUESTED {
            let id = in_a_child(|| {
                // A child that hangs must not outlive the test.
                set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
                child();
            });
            PHASE.store(CHILD_RUNNING, SeqCst);
            wait_for(id);
            forks += 1;
            PHASE.store(IDLE, SeqCst);
        }
        std::thread::yield_now();
    }
    stepped.join().unwrap();
    forks
}

extern "C" fn after_an_instruction(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes this thread's saved context, and nothing else refers to it.
    let registers = unsafe { &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs };
    if PHASE.load(SeqCst) == STOPPING {
        registers[REG_EFL as usize] &= !TRAP_FLAG;
        return;
    }
    registers[REG_EFL as usize] |= TRAP_FLAG;
    let last = LAST_INSTRUCTION.swap(registers[REG_RIP as usize] as usize, SeqCst);
    if last == 0 || !is_atomic(last) {
        return;
    }
    // An earlier fork may still be waiting for a lock that this instruction has released.
    if wait_for_the_fork() {
        PHASE.store(FORK_REQUESTED, SeqCst);
        wait_for_the_fork();
    }
}

/// Returns whether the instruction at `address` has the `lock` prefix or is an exchange.
fn is_atomic(address: usize) -> bool {
    // SAFETY: the thread has just run this instruction, and only its prefixes and opcode are read.
    let mut bytes = (address..).map(|address| unsafe { *(address as *const u8) });
    let is_size_prefix = |byte: &u8| matches!(byte, 0x66 | 0x40..=0x4f);
    matches!(bytes.find(|byte| !is_size_prefix(byte)), Some(0xf0 | 0x86 | 0x87))
}

/// Waits until the child has ended. Returns false if the fork is waiting for the stepped thread.
fn wait_for_the_fork() -> bool {
    let forker = FORKER.get().unwrap();
    loop {
        match PHASE.load(SeqCst) {
            IDLE => return true,
            // The phase is read again, because the forking thread also sleeps while its child runs.
            FORK_REQUESTED if forker.is_asleep() && PHASE.load(SeqCst) == FORK_REQUESTED => {
                return false;
            }
            _ => std::thread::yield_now(),
        }
    }
}
