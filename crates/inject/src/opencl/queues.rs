//! Turns profiling on for each command queue, and hides that from a program that didn't ask for it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use super::abi::{
    Answer, Array, CL_QUEUE_DEVICE, CL_QUEUE_ON_DEVICE, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE,
    CL_QUEUE_PROFILING_ENABLE, CL_QUEUE_PROPERTIES, CL_QUEUE_PROPERTIES_ARRAY, CL_SUCCESS,
    Dispatch, Handle, Out, Status,
};
use super::devices::KnownDevice;
use super::locks::ForkSafe;
use super::{next, query};
use crate::guarded;

/// Events can outlive their queue, and must still hide their times. So this many released queues are
/// remembered, unless a new queue takes the same handle.
const MAX_RELEASED: usize = 4096;

static QUEUES: ForkSafe<Queues> = ForkSafe::new();
/// It guards no other data.
static NEXT_STREAM: AtomicU32 = AtomicU32::new(0);

/// What a command needs to know of its queue.
#[derive(Clone, Copy)]
pub(super) struct Stream {
    pub(super) number: u32,
    pub(super) device: &'static KnownDevice,
    pub(super) is_in_order: bool,
}

/// How the program asked for a queue to which the layer has added profiling.
#[derive(Clone)]
enum Asked {
    WithFlags,
    WithList(Arc<[u64]>),
}

struct Queue {
    stream: Stream,
    asked: Option<Asked>,
    /// The program's references. The runtime's count also has those of its events.
    references: u64,
}

#[derive(Default)]
struct Queues {
    by_handle: BTreeMap<Handle, Queue>,
    /// Handles and stream numbers, oldest first.
    released: VecDeque<(Handle, u32)>,
}

impl Queues {
    fn release(&mut self, handle: Handle) {
        let Some(queue) = self.by_handle.get_mut(&handle).filter(|it| it.references > 0) else {
            return;
        };
        queue.references -= 1;
        if queue.references == 0 {
            self.released.push_back((handle, queue.stream.number));
        }
        if self.released.len() > MAX_RELEASED
            && let Some((handle, number)) = self.released.pop_front()
            && let Some(oldest) = self.by_handle.get(&handle)
            && (oldest.stream.number, oldest.references) == (number, 0)
        {
            self.by_handle.remove(&handle);
        }
    }
}

fn add(next: &Dispatch, queue: Handle, asked: Option<Asked>) -> Option<Stream> {
    let get_info = next.clGetCommandQueueInfo;
    let device = query::value(get_info, queue.non_null()?, CL_QUEUE_DEVICE)?;
    let flags: u64 = query::value(get_info, queue, CL_QUEUE_PROPERTIES)?;
    let stream = Stream {
        number: NEXT_STREAM.fetch_add(1, Ordering::Relaxed),
        device: KnownDevice::find(next, device),
        is_in_order: flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0,
    };
    QUEUES.lock().by_handle.insert(queue, Queue { stream, asked, references: 1 });
    Some(stream)
}

/// Returns the stream of a queue that the program holds, if the layer knows the queue.
pub(super) fn known_stream(queue: Handle) -> Option<Stream> {
    QUEUES.lock().by_handle.get(&queue).filter(|it| it.references > 0).map(|it| it.stream)
}

/// Also finds a queue that an extension's function has created, which no layer sees.
pub(super) fn stream(next: &Dispatch, queue: Handle) -> Option<Stream> {
    known_stream(queue).or_else(|| add(next, queue, None))
}

fn asked(queue: Handle) -> Option<Asked> {
    guarded(|| QUEUES.lock().by_handle.get(&queue)?.asked.clone())
}

pub(super) fn hides_profiling(queue: Handle) -> bool {
    asked(queue).is_some()
}

/// The host can't enqueue on a queue that is on the device.
fn needs_profiling(flags: u64) -> bool {
    flags & (CL_QUEUE_PROFILING_ENABLE | CL_QUEUE_ON_DEVICE) == 0
}

/// Returns a list of properties with profiling added, or `None` if it should stay as it is.
fn with_profiling(list: &[u64]) -> Option<Vec<u64>> {
    let key = u64::from(CL_QUEUE_PROPERTIES);
    let mut pairs = list.as_chunks::<2>().0.to_vec();
    match pairs.iter_mut().find(|pair| pair[0] == key) {
        Some([_, flags]) if needs_profiling(*flags) => *flags |= CL_QUEUE_PROFILING_ENABLE,
        Some(_) => return None,
        None => pairs.push([key, CL_QUEUE_PROFILING_ENABLE]),
    }
    Some(pairs.into_iter().flatten().chain([0]).collect())
}

/// If there is no queue with profiling, the program's own request decides the result and the error.
fn add_either(
    next: &Dispatch,
    profiled: Option<Handle>,
    asked: Asked,
    create_as_asked: impl FnOnce() -> Handle,
) -> Handle {
    let profiled = profiled.and_then(Handle::non_null);
    let queue = profiled.unwrap_or_else(create_as_asked);
    guarded(|| add(next, queue, profiled.map(|_| asked)));
    queue
}

pub(super) extern "C-unwind" fn create<const LOADER: usize>(
    context: Handle,
    device: Handle,
    flags: u64,
    status: Out<Status>,
) -> Handle {
    let next = next(LOADER);
    let create = |flags| (next.clCreateCommandQueue)(context, device, flags, status);
    let profiled = needs_profiling(flags).then(|| create(flags | CL_QUEUE_PROFILING_ENABLE));
    add_either(next, profiled, Asked::WithFlags, || create(flags))
}

pub(super) extern "C-unwind" fn create_with_properties<const LOADER: usize>(
    context: Handle,
    device: Handle,
    properties: Array<u64>,
    status: Out<Status>,
) -> Handle {
    let next = next(LOADER);
    let create =
        |list: Array<u64>| (next.clCreateCommandQueueWithProperties)(context, device, list, status);
    let list = properties.properties();
    let profiled = with_profiling(&list).map(|list| create(Array::of(&list)));
    add_either(next, profiled, Asked::WithList(list.into()), || create(properties))
}

pub(super) extern "C-unwind" fn retain<const LOADER: usize>(queue: Handle) -> Status {
    let status = (next(LOADER).clRetainCommandQueue)(queue);
    if status == CL_SUCCESS {
        guarded(|| QUEUES.lock().by_handle.get_mut(&queue).map(|it| it.references += 1));
    }
    status
}

pub(super) extern "C-unwind" fn release<const LOADER: usize>(queue: Handle) -> Status {
    // This comes first, because another thread may get the same handle as soon as it is free.
    guarded(|| QUEUES.lock().release(queue));
    (next(LOADER).clReleaseCommandQueue)(queue)
}

pub(super) extern "C-unwind" fn get_info<const LOADER: usize>(
    queue: Handle,
    name: u32,
    room: usize,
    value: Out<u8>,
    size: Out<usize>,
) -> Status {
    let get_info = next(LOADER).clGetCommandQueueInfo;
    let answer = Answer { room, value, size };
    // A runtime from before OpenCL 3.0 must still refuse to give the list.
    if name == CL_QUEUE_PROPERTIES_ARRAY
        && let Some(Asked::WithList(list)) = asked(queue)
        && query::size(get_info, queue, name).is_some()
    {
        return answer.give(&list);
    }
    let status = query::ask(get_info, queue, name, answer);
    if status == CL_SUCCESS && name == CL_QUEUE_PROPERTIES {
        hide_flag(queue, answer.value_as());
    }
    status
}

/// OpenCL 1.0 lets a program turn profiling on or off later. The setting is then the program's own.
pub(super) extern "C-unwind" fn set_property<const LOADER: usize>(
    queue: Handle,
    flags: u64,
    enable: u32,
    old_flags: Out<u64>,
) -> Status {
    let status = (next(LOADER).clSetCommandQueueProperty)(queue, flags, enable, old_flags);
    if status == CL_SUCCESS {
        hide_flag(queue, old_flags);
        if flags & CL_QUEUE_PROFILING_ENABLE != 0 {
            guarded(|| QUEUES.lock().by_handle.get_mut(&queue)?.asked.take());
        }
    }
    status
}

fn hide_flag(queue: Handle, flags: Out<u64>) {
    if let Some(given) = flags.get()
        && hides_profiling(queue)
    {
        flags.set(given & !CL_QUEUE_PROFILING_ENABLE);
    }
}

pub(super) fn after_fork() {
    QUEUES.abandon_if_locked();
}
