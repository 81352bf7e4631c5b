//! Reads CUPTI's records of what the devices have run, and ends the launches that they belong to.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::sync::atomic::Ordering;

use ringtap_writer::device::{Direction, Work, now_ns};

use super::abi::{self, CopyRecord, FillRecord, GraphRecord, Handle, KernelRecord, PeerCopyRecord};
use super::pending::{Key, Kind, Stream};
use super::{SESSION, Session, cupti, graphs, locked};
use crate::guarded;

/// The kinds of record that CUPTI is asked for. None of them makes kernels run one at a time. With
/// `GRAPH_RECORD`, a graph's launch has one record, and the kernels in the graph have none.
pub(super) const KINDS: [u32; 5] = [
    abi::KERNEL_RECORD,
    abi::COPY_RECORD,
    abi::PEER_COPY_RECORD,
    abi::FILL_RECORD,
    abi::GRAPH_RECORD,
];

/// A time that is further than this from what is possible is not on the host's clock.
const CLOCK_ERROR_NS: u64 = 1_000_000_000;

struct Record<'a> {
    key: Key,
    stream: Stream,
    start_ns: u64,
    end_ns: u64,
    work: Work<'a>,
}

/// CUPTI asks for an empty buffer.
pub(super) unsafe extern "C" fn on_request(
    start: *mut *mut u8,
    bytes: *mut usize,
    records: *mut usize,
) {
    let loan = guarded(|| SESSION.get()?.buffers.lend());
    // SAFETY: CUPTI passes three places for the answer.
    unsafe {
        start.write(loan.as_ref().map_or(std::ptr::null_mut(), |it| it.start));
        bytes.write(loan.as_ref().map_or(0, |it| it.bytes));
        records.write(loan.as_ref().map_or(0, |it| it.records));
    }
}

/// CUPTI returns a buffer, whose first `used` bytes are records.
pub(super) unsafe extern "C" fn on_return(
    _: Handle,
    _: u32,
    start: *mut u8,
    _: usize,
    used: usize,
) {
    let Some(session) = SESSION.get() else { return };
    guarded(|| {
        // SAFETY: CUPTI has written the records, and the buffer is not freed until below.
        for record in unsafe { session.cupti.records(start, used) } {
            // SAFETY: as above.
            unsafe { read(record, |record| record.end_launch(session)) };
        }
        session.buffers.take_back(start);
    });
}

/// # Safety
///
/// `record` must point to a record of CUPTI's.
unsafe fn read(record: *const u32, visit: impl FnOnce(Record)) {
    macro_rules! visit {
        ($type:ty, $kind:ident, |$it:ident| $work:expr) => {{
            // SAFETY: the record's kind says that it begins with these fields.
            let $it = unsafe { record.cast::<$type>().read_unaligned() };
            visit(Record {
                key: ($it.correlation, Kind::$kind),
                stream: Stream { device: $it.device, id: $it.stream },
                start_ns: $it.start,
                end_ns: $it.end,
                work: $work,
            })
        }};
    }
    // SAFETY: every record begins with its kind.
    match unsafe { record.read_unaligned() } {
        abi::KERNEL_RECORD => visit!(KernelRecord, Kernel, |it| Work::Kernel(
            // SAFETY: the name is null, or a string that CUPTI keeps.
            &unsafe { cupti::text(it.name) }.unwrap_or(Cow::Borrowed("(unnamed kernel)"))
        )),
        abi::COPY_RECORD => {
            visit!(CopyRecord, Copy, |it| Work::Copy(direction(it.direction), it.bytes))
        }
        abi::PEER_COPY_RECORD => {
            visit!(PeerCopyRecord, Copy, |it| Work::Copy(Direction::PeerToPeer, it.bytes))
        }
        abi::FILL_RECORD => visit!(FillRecord, Fill, |it| Work::Fill(it.bytes)),
        abi::GRAPH_RECORD => visit!(GraphRecord, Graph, |it| Work::Kernel(graphs::UNNUMBERED)),
        _ => {}
    }
}

fn direction(copy_kind: u8) -> Direction {
    match copy_kind.into() {
        abi::HOST_TO_DEVICE | abi::HOST_TO_ARRAY => Direction::HostToDevice,
        abi::DEVICE_TO_HOST | abi::ARRAY_TO_HOST => Direction::DeviceToHost,
        abi::HOST_TO_HOST => Direction::HostToHost,
        abi::PEER_TO_PEER => Direction::PeerToPeer,
        _ => Direction::DeviceToDevice,
    }
}

impl Record<'_> {
    fn end_launch(self, session: &Session) {
        let Some(device) = session.device(self.stream.device) else { return };
        let latest_ns = now_ns() + CLOCK_ERROR_NS;
        let has_start = (1..=latest_ns).contains(&self.start_ns);
        if has_start && (self.start_ns..=latest_ns).contains(&self.end_ns) {
            let launch = locked(&session.pending).take(self.key, self.stream, self.start_ns);
            match launch {
                Some(launch) => launch.finish_between(self.start_ns, self.end_ns, true),
                None => device.record_work(self.stream.id, self.work, self.start_ns, self.end_ns),
            }
            return;
        }
        let forced_at_ns = session.forced_at_ns.load(Ordering::Relaxed);
        let start_ns = (has_start && self.end_ns == 0).then_some(self.start_ns);
        let was_seen = locked(&session.pending).lose(self.key, start_ns, forced_at_ns);
        if forced_at_ns == 0 || !was_seen {
            device.count_dropped(1);
        }
    }
}
