//! Scenarios that need the C library: a process that may make no system call, `mlockall` and `fork`.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use ringtap_tests::checked::batch;
use ringtap_tests::{emit, ring_with};
use ringtap_writer::{Category, MpscWriter, Options, global, name};

use crate::{Writer, say_and_wait};

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);
pub static TIMES_ALLOCATIONS: AtomicBool = AtomicBool::new(false);

struct Counting;

// SAFETY: it passes each call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        let _timed = TIMES_ALLOCATIONS.load(Relaxed).then(|| global::time("allocate"));
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Runs `work` where the kernel kills a thread at any system call but `read`, `write` and `exit`,
/// and ends the process with 0 if it allocated nothing. On x86-64, reading the clock is fatal too.
pub fn without_the_system(work: impl FnOnce()) -> ! {
    // SAFETY: it takes no pointers.
    let is_sealed = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_STRICT) } == 0;
    let before = ALLOCATIONS.load(Relaxed);
    work();
    let allocated = ALLOCATIONS.load(Relaxed) != before;
    let verdict: &[u8] = if is_sealed { b"sealed\n" } else { b"not sealed\n" };
    // SAFETY: the buffer outlives the call, and nothing needs this thread afterwards.
    unsafe {
        libc::write(1, verdict.as_ptr().cast(), verdict.len());
        libc::syscall(libc::SYS_exit, i32::from(allocated));
    }
    unreachable!()
}

/// Does what [`without_the_system`] does, but lets `work` read the clock, and other threads run.
pub fn with_only_the_clock(work: impl FnOnce()) -> ! {
    let instruction = |code: u32, jt, k| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let allow_if = |call: libc::c_long, jump| {
        instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, jump, call as u32)
    };
    let mut filter = [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        // On some machines, the C library can't read the clock without this call.
        allow_if(libc::SYS_clock_gettime, 3),
        allow_if(libc::SYS_write, 2),
        allow_if(libc::SYS_exit_group, 1),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_KILL_PROCESS),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let is_sealed = rustix::thread::set_no_new_privs(true).is_ok()
        // SAFETY: the program and its instructions outlive the call, which copies them.
        && unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) } == 0;
    let allocated = allocates(work);
    let verdict: &[u8] = if is_sealed { b"sealed\n" } else { b"not sealed\n" };
    // SAFETY: the buffer outlives the call, and nothing needs this process afterwards.
    unsafe {
        libc::write(1, verdict.as_ptr().cast(), verdict.len());
        // AddressSanitizer would make a system call of its own before `_exit`.
        libc::syscall(libc::SYS_exit_group, i32::from(allocated));
    }
    unreachable!()
}

/// Returns whether any thread allocated while `work` ran.
pub fn allocates(work: impl FnOnce()) -> bool {
    let before = ALLOCATIONS.load(Relaxed);
    work();
    ALLOCATIONS.load(Relaxed) != before
}

/// Emits events and batches, far past the ring's capacity.
pub fn sealed_off(kind: &str) {
    let (mut writer, events) = (Writer::for_threads(kind, 1).remove(0), batch(0, 0, 3));
    without_the_system(|| {
        for _ in 0..1000 {
            writer.emit(&events[..1]);
            writer.emit(&events);
        }
    })
}

/// Locks all memory `before` or `after` it opens the process-wide ring, and then makes the ring grow.
pub fn lock_memory(when: &str) {
    if when == "after" {
        global::ring();
    }
    // SAFETY: it takes no pointers.
    let is_locked = unsafe { libc::mlockall(libc::MCL_CURRENT | libc::MCL_FUTURE) } == 0;
    (0..2000).for_each(|number| drop(global::time(&format!("kernel {number}"))));
    say_and_wait(if is_locked { "locked" } else { "not allowed to be locked" });
}

/// Lets other threads see whether one thread is waiting for something.
pub struct ThreadState(File);

impl ThreadState {
    pub fn of_this_thread() -> Self {
        Self(File::open("/proc/thread-self/stat").unwrap())
    }

    /// It is async-signal-safe.
    pub fn is_asleep(&self) -> bool {
        let mut stat = [0; 64];
        self.0.read_at(&mut stat, 0).unwrap();
        stat.windows(3).any(|text| text == b") S")
    }
}

/// Forks; the child runs `child` and exits normally. Gives its id.
pub fn in_a_child(child: impl FnOnce()) -> libc::pid_t {
    // SAFETY: the C library keeps its allocator and streams usable in a child.
    match unsafe { libc::fork() } {
        0 => {
            child();
            // `std::process::exit` takes a lock that an ending thread may have held at the fork.
            // SAFETY: the child has no other thread that could exit at the same time.
            unsafe { libc::exit(0) }
        }
        id => id,
    }
}

pub fn wait_for(child: libc::pid_t) {
    let child = rustix::process::Pid::from_raw(child);
    let (_, status) =
        rustix::process::waitpid(child, rustix::process::WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0));
}

/// The parent writes 1 and 2. Its children write through what they inherited, while another thread
/// opens and closes rings. The last child makes a ring of its own, and outlives the parent.
pub fn fork() {
    let writer = MpscWriter::from_env().unwrap();
    let path = writer.path().unwrap().to_owned();
    let mut spsc = ring_with(&path.with_extension("spsc"), 16, [1]);
    let emit_shared = |value| writer.emit(Category::TRANSFER, name!("agent_rx_bytes"), value);
    emit_shared(1);
    let churn = Options::new().path(path.with_extension("churn")).capacity(2);
    let churning = std::thread::spawn(move || {
        (0..300).for_each(|_| drop(MpscWriter::create(&churn).unwrap()));
    });
    while !churning.is_finished() {
        wait_for(in_a_child(|| {
            emit_shared(99);
            emit(&mut spsc, 100..200);
        }));
    }
    churning.join().unwrap();
    emit_shared(2);
    emit(&mut spsc, [2]);
    let last = in_a_child(|| {
        emit_shared(99);
        let _own = ring_with(&path.with_extension("child"), 16, [3]);
        say_and_wait("forked");
    });
    wait_for(last);
}
