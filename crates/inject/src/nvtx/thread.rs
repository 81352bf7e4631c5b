//! Each thread's stack of pushed ranges, and its name.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use once_cell::race::OnceBox;
use ringtap_writer::global::{self, GlobalKernel};
use ringtap_writer::kernel::Execution;
use ringtap_writer::{WarnOnce, Writers, uninterrupted};

use super::abi::Message;
use super::names::{Domain, Name};
use crate::guarded;
use crate::ring::ring;

const MAX_DEPTH: usize = 4096;
const RECENT: usize = 64;
const MAX_WAITING_NAMES: usize = 4096;

/// The names that threads have been given and have not yet taken, by the threads' ids.
static WAITING_NAMES: Mutex<BTreeMap<u32, String>> = Mutex::new(BTreeMap::new());
/// How many names have been given. It is only a hint to look in [`WAITING_NAMES`].
static NAMES_GIVEN: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// A thread-local destructor would also run in `exit`, and end the ranges that the file should show
    /// as open. [`at_thread_end`] does not.
    static THREAD: RefCell<ManuallyDrop<Thread>> = const {
        RefCell::new(ManuallyDrop::new(Thread { ring: 0, names_given: 0, stack: Vec::new(), recent: [None; RECENT] }))
    };
}

struct Thread {
    /// The address of the ring that the thread was set up for. It differs after a fork.
    ring: usize,
    names_given: u64,
    /// The pushed ranges of all domains, oldest first.
    stack: Vec<Pushed>,
    /// The latest messages' names and kernels, each at a place that the message's address gives.
    recent: [Option<(&'static Name, GlobalKernel)>; RECENT],
}

struct Pushed {
    domain: usize,
    name: &'static Name,
    execution: Execution<'static>,
    /// The ranges of this domain that were pushed on top of this one when the stack was full.
    unrecorded: u64,
}

impl Thread {
    #[inline(always)]
    fn ring(&mut self) -> &'static Writers {
        let ring = ring();
        let names_given = NAMES_GIVEN.load(Ordering::Relaxed);
        if (self.ring, self.names_given) != (std::ptr::from_ref(ring).addr(), names_given) {
            self.set_up(ring, names_given);
        }
        ring
    }

    #[inline(always)]
    fn look_up(
        &mut self,
        domain: &'static Domain,
        message: Message,
    ) -> (&'static Name, GlobalKernel) {
        let ring = self.ring();
        let address = message.address();
        let recent = &mut self.recent[(address ^ address >> 6) % RECENT];
        // The program may have put another text at that address, so the texts are compared.
        let is_it = |name: &'static Name| match message {
            Message::Text(text) => name.is(domain, text),
            Message::Known(known) => std::ptr::eq(known, name),
        };
        match *recent {
            Some(found @ (name, _)) if is_it(name) => found,
            _ => *recent.insert(look_up_slowly(ring, domain, message)),
        }
    }

    /// Moves the domain's newest range to the top of the stack. Returns whether it is the one to pop.
    #[cold]
    fn move_to_top(&mut self, domain: usize) -> bool {
        let Some(index) = self.stack.iter().rposition(|it| it.domain == domain) else {
            return false;
        };
        if let Some(left) = self.stack[index].unrecorded.checked_sub(1) {
            self.stack[index].unrecorded = left;
            return false;
        }
        self.stack[index..].rotate_left(1);
        true
    }

    #[cold]
    fn set_up(&mut self, ring: &'static Writers, names_given: u64) {
        self.ring = std::ptr::from_ref(ring).addr();
        self.names_given = names_given;
        self.recent.fill(None);
        watch_for_thread_end();
        if let Some(name) = take_own_name() {
            ring.events.set_thread_name(&name);
        }
    }

    #[cold]
    fn is_too_deep(&mut self, domain: usize) -> bool {
        static TOO_DEEP: WarnOnce = WarnOnce::new();
        let Some(top) = self.stack.iter_mut().rfind(|it| it.domain == domain) else { return false };
        TOO_DEEP.warn(format_args!("NVTX ranges nested over {MAX_DEPTH} deep are not recorded"));
        top.unrecorded += 1;
        true
    }
}

#[inline(never)]
fn look_up_slowly(
    ring: &'static Writers,
    domain: &'static Domain,
    message: Message,
) -> (&'static Name, GlobalKernel) {
    let name = message.name(domain);
    (name, name.kernel_in(ring))
}

/// Returns the ring, with the calling thread under its latest name.
pub(super) fn ring_for_this_thread() -> &'static Writers {
    THREAD.with(|thread| thread.try_borrow_mut().map_or_else(|_| ring(), |mut it| it.ring()))
}

/// Starts a range, and passes it to `started`.
#[inline(always)]
pub(super) fn push(
    domain: &'static Domain,
    message: Message,
    started: impl FnOnce(&Name, &Execution<'static>),
) {
    with_thread(
        #[inline(always)]
        |thread| {
            if thread.stack.len() >= MAX_DEPTH && thread.is_too_deep(domain.key()) {
                return;
            }
            let (name, kernel) = thread.look_up(domain, message);
            // This builds the range in its place. `push` would copy it, and stall on the fresh stores.
            thread.stack.extend(std::iter::once_with(|| Pushed {
                domain: domain.key(),
                name,
                execution: kernel.start(),
                unrecorded: 0,
            }));
            if let Some(range) = thread.stack.last() {
                started(name, &range.execution);
            }
        },
    );
}

/// Passes the domain's newest range to `ending`, and ends it. A pop with no push is ignored.
#[inline(always)]
pub(super) fn pop(domain: &'static Domain, ending: impl FnOnce(&Name, &Execution<'static>)) {
    with_thread(
        #[inline(always)]
        |thread| {
            let is_plain = |it: &Pushed| it.domain == domain.key() && it.unrecorded == 0;
            if (thread.stack.last().is_some_and(is_plain) || thread.move_to_top(domain.key()))
                && let Some(range) = thread.stack.pop()
            {
                ending(range.name, &range.execution);
            }
        },
    );
}

/// Does nothing if this call is within another on its thread, as a signal handler's can be.
#[inline(always)]
fn with_thread(work: impl FnOnce(&mut Thread)) {
    // SAFETY: the variable has no destructor, so it lasts as long as this thread. Taking its address
    // out of `with` lets `work` be inlined.
    let thread = unsafe { &*THREAD.with(std::ptr::from_ref) };
    if let Ok(mut thread) = thread.try_borrow_mut() {
        work(&mut thread);
    }
}

/// Names a thread. It takes the name at its next record, because a name alone makes no ring.
pub(super) fn give_name(thread_id: u32, name: &[u8]) {
    if let Some(mut names) = lock_names().filter(|names| names.len() < MAX_WAITING_NAMES) {
        names.insert(thread_id, String::from_utf8_lossy(&name[..name.len().min(64)]).into());
    }
    NAMES_GIVEN.fetch_add(1, Ordering::Relaxed);
    // If this thread ends with no record, a later one with the same id must not get its name.
    watch_for_thread_end();
    if global::existing_ring().is_some() {
        // A thread that names itself within a range may hang there, and never record again.
        with_thread(|thread| {
            if thread.ring != 0 {
                thread.ring();
            }
        });
    }
}

fn take_own_name() -> Option<String> {
    // SAFETY: these calls take no arguments, and can't fail.
    let (id, handle) = unsafe { (libc::syscall(libc::SYS_gettid), libc::pthread_self()) };
    let mut names = lock_names()?;
    // Many programs pass the low half of `pthread_self()` in place of the thread's id.
    names.remove(&(id as u32)).or(names.remove(&(handle as u32)))
}

/// Gives up after a second, and then never waits again, because a fork can leave the lock held for ever.
fn lock_names() -> Option<MutexGuard<'static, BTreeMap<u32, String>>> {
    /// It guards no other data.
    static PAUSES_LEFT: AtomicU64 = AtomicU64::new(1000);
    for _ in 0..PAUSES_LEFT.load(Ordering::Relaxed) {
        match WAITING_NAMES.try_lock() {
            Ok(names) => return Some(names),
            // A thread that is cancelled in its sleep would abort the process.
            Err(_) => uninterrupted(|| std::thread::sleep(Duration::from_millis(1))),
        }
    }
    PAUSES_LEFT.store(0, Ordering::Relaxed);
    WAITING_NAMES.try_lock().ok()
}

fn watch_for_thread_end() {
    static KEY: OnceBox<Option<libc::pthread_key_t>> = OnceBox::new();
    let key = KEY.get_or_init(|| {
        let mut key = 0;
        // SAFETY: `key` outlives the call. The destructor doesn't unwind, and NVTX never unloads a
        // tool that it has started.
        let result = unsafe { libc::pthread_key_create(&raw mut key, Some(at_thread_end)) };
        Box::new((result == 0).then_some(key))
    });
    if let Some(key) = *key {
        // SAFETY: the key is valid. The value is never read, and only has to differ from null.
        unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
    }
}

/// Drops a name that the thread never took, and ends the ranges that it never popped, as failures.
extern "C" fn at_thread_end(_: *mut c_void) {
    guarded(|| {
        take_own_name();
        with_thread(|thread| {
            thread.ring = 0;
            for range in std::mem::take(&mut thread.stack).into_iter().rev() {
                range.execution.abandon();
            }
        });
    });
}
