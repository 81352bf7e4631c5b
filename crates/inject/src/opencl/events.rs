//! The functions with which a program waits for commands, and asks about their events.

use super::abi::{
    Answer, Array, CL_COMPLETE, CL_EVENT_COMMAND_EXECUTION_STATUS, CL_EVENT_COMMAND_QUEUE,
    CL_EVENT_REFERENCE_COUNT, CL_PROFILING_INFO_NOT_AVAILABLE, CL_SUCCESS, Handle, Out, Status,
};
use super::locks::InCall;
use super::{commands, gates, next, query, queues};
use crate::guarded;

pub(super) extern "C-unwind" fn finish<const LOADER: usize>(queue: Handle) -> Status {
    let _in_call = InCall::mark();
    let status = (next(LOADER).clFinish)(queue);
    guarded(|| queues::known_stream(queue).map(|stream| commands::check_stream(stream.number)));
    status
}

pub(super) extern "C-unwind" fn wait<const LOADER: usize>(
    count: u32,
    events: Array<Handle>,
) -> Status {
    let _in_call = InCall::mark();
    let status = (next(LOADER).clWaitForEvents)(count, events);
    guarded(|| events.values(count as usize).for_each(commands::check_event));
    status
}

/// A user event that fails also fails the commands that wait for it.
pub(super) extern "C-unwind" fn set_user_status<const LOADER: usize>(
    event: Handle,
    execution_status: Status,
) -> Status {
    let _in_call = InCall::mark();
    let status = (next(LOADER).clSetUserEventStatus)(event, execution_status);
    if status == CL_SUCCESS {
        guarded(|| gates::note_set(event));
    }
    if status == CL_SUCCESS && execution_status < CL_COMPLETE {
        guarded(commands::check_all);
    }
    status
}

pub(super) extern "C-unwind" fn get_info<const LOADER: usize>(
    event: Handle,
    name: u32,
    room: usize,
    value: Out<u8>,
    size: Out<usize>,
) -> Status {
    let _in_call = InCall::mark();
    let answer = Answer { room, value, size };
    let status = query::ask(next(LOADER).clGetEventInfo, event, name, answer);
    guarded(|| match (status, name) {
        (CL_SUCCESS, CL_EVENT_REFERENCE_COUNT) if commands::holds(event) => {
            let count = answer.value_as::<u32>();
            count.set(count.get().unwrap_or(0).saturating_sub(1));
        }
        (CL_SUCCESS, CL_EVENT_COMMAND_EXECUTION_STATUS)
            if answer.value_as::<Status>().get().is_some_and(|it| it <= CL_COMPLETE) =>
        {
            commands::check_event(event);
        }
        _ => {}
    });
    status
}

pub(super) extern "C-unwind" fn get_profiling_info<const LOADER: usize>(
    event: Handle,
    name: u32,
    room: usize,
    value: Out<u8>,
    size: Out<usize>,
) -> Status {
    let next = next(LOADER);
    let queue = query::value(next.clGetEventInfo, event, CL_EVENT_COMMAND_QUEUE);
    if queue.is_some_and(queues::hides_profiling) {
        return CL_PROFILING_INFO_NOT_AVAILABLE;
    }
    (next.clGetEventProfilingInfo)(event, name, room, value, size)
}
