//! The process's open rings, and what `exit` and `fork` do to them.
//!
//! At exit each ring is marked as ended, since a writer in a `static` is never dropped. In a
//! forked child each lock is closed and each mapping replaced by private memory, so inherited
//! writers are harmless without any check on their fast path.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use ringtap_core::lock::Lock;
use ringtap_core::mapping::Mapping;
use ringtap_core::shared::SharedRing;

static OPEN: Mutex<Registry> = Mutex::new(Registry { rings: Vec::new(), next_id: 0 });

thread_local! {
    /// Held across a fork, so that the child gets a whole registry and a free mutex. It has no
    /// destructor, so it works while its thread is ending too.
    static FORKING: Cell<Option<ManuallyDrop<MutexGuard<'static, Registry>>>> = const { Cell::new(None) };
}

/// How many forks lie between the first process and this one.
static FORKS: AtomicU64 = AtomicU64::new(0);

/// Notices a fork. Ask before taking a mutex, which a thread that is not in the child may hold.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Generation(u64);

impl Generation {
    pub(crate) fn current() -> Self {
        // It changes only in a new child, before that has a second thread.
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Whether this process is a child of the one that took it.
    #[inline]
    pub(crate) fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Ordering::Relaxed)
    }
}

struct Registry {
    rings: Vec<OpenRing>,
    next_id: u64,
}

struct OpenRing {
    id: u64,
    /// A raw `clone` runs no fork handler, and its child must not end our ring either.
    pid: u32,
    /// Never mapped, since a mapping would keep the lock alive. Gone in a forked child.
    lock: Option<File>,
    memory: Option<(Arc<Mapping>, SharedRing)>,
}

impl OpenRing {
    fn own_lock(&self) -> Option<&File> {
        self.lock.as_ref().filter(|_| self.pid == std::process::id())
    }

    fn mark_ended(&self) {
        if let (Some(file), Some((_, ring))) = (self.own_lock(), &self.memory) {
            crate::mpsc::flush(ring);
            // Readers look only once the lock is free, and the kernel orders that after this.
            ring.control().ended.store(1, Ordering::Relaxed);
            // Stores through a mapping leave the time alone, and `clean --older-than` goes by it.
            let _ = file.set_modified(SystemTime::now());
        }
    }
}

/// Shows readers that the writer is alive. Dropping it is a clean end.
#[derive(Debug)]
pub(super) struct WriterLock {
    id: u64,
}

impl WriterLock {
    /// Opens and locks a file in one step, as far as a fork can tell.
    pub(super) fn acquire(open: impl FnOnce() -> io::Result<File>) -> io::Result<Self> {
        install_handlers()?;
        let mut registry = registry();
        let file = open()?;
        if !Lock::Writer.try_acquire(&file)? {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let id = registry.next_id;
        registry.next_id += 1;
        registry.rings.push(OpenRing {
            id,
            pid: std::process::id(),
            lock: Some(file),
            memory: None,
        });
        Ok(Self { id })
    }

    /// Puts the ring's memory under the handlers' care.
    pub(super) fn attach(&self, mapping: Arc<Mapping>, ring: SharedRing) {
        if let Some(open) = registry().rings.iter_mut().find(|open| open.id == self.id) {
            open.memory = Some((mapping, ring));
        }
    }
}

impl Drop for WriterLock {
    fn drop(&mut self) {
        for open in registry().rings.extract_if(.., |open| open.id == self.id) {
            open.mark_ended();
            if let Some(lock) = open.own_lock() {
                let _ = Lock::Writer.release(lock);
            }
        }
    }
}

fn registry() -> MutexGuard<'static, Registry> {
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Racing threads may each install the handlers, which allow for that. A `Once` would strand a
/// child that was forked while it ran.
fn install_handlers() -> io::Result<()> {
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    // Acquire: pairs with the release below, so that no ring opens before the handlers are in.
    if INSTALLED.load(Ordering::Acquire) {
        return Ok(());
    }
    // SAFETY: the handlers take no arguments and don't unwind, and the C library removes them
    // if this code is unloaded.
    let failed = unsafe {
        libc::pthread_atfork(
            Some(before_fork),
            Some(after_fork_in_parent),
            Some(after_fork_in_child),
        ) != 0
            || libc::atexit(at_exit) != 0
    };
    if failed {
        return Err(io::ErrorKind::OutOfMemory.into());
    }
    // Release: pairs with the acquire above.
    INSTALLED.store(true, Ordering::Release);
    Ok(())
}

/// Marks every open ring as having ended cleanly. A normal exit does this by itself; call it
/// before `_exit` or `exec`, after which the rings would otherwise count as crashed.
pub fn mark_clean_exit() {
    // Locks stay until the process is gone: other threads may still be writing.
    registry().rings.iter().for_each(OpenRing::mark_ended);
}

extern "C" fn at_exit() {
    mark_clean_exit();
}

extern "C" fn before_fork() {
    FORKING.set(Some(FORKING.take().unwrap_or_else(|| ManuallyDrop::new(registry()))));
}

extern "C" fn after_fork_in_parent() {
    drop(FORKING.take().map(ManuallyDrop::into_inner));
}

/// It makes system calls alone: the allocator may not be ready.
extern "C" fn after_fork_in_child() {
    let Some(mut registry) = FORKING.take().map(ManuallyDrop::into_inner) else { return };
    FORKS.fetch_add(1, Ordering::Relaxed);
    for open in &mut registry.rings {
        open.lock = None;
        if let Some((mapping, _)) = &open.memory {
            mapping.detach();
        }
    }
}
