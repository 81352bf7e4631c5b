//! Asks the runtime about its objects. Each function returns `None` if the runtime refuses.

use super::abi::{Answer, CL_SUCCESS, GetInfo, Handle, Out, Plain, Status};

pub(super) fn ask(get_info: GetInfo, object: Handle, name: u32, answer: Answer) -> Status {
    get_info(object, name, answer.room, answer.value, answer.size)
}

pub(super) fn value<T: Plain>(get_info: GetInfo, object: Handle, name: u32) -> Option<T> {
    let mut value = [T::default()];
    let status = ask(get_info, object, name, Answer::into_all(&mut value, Out::NULL));
    (status == CL_SUCCESS).then_some(value[0])
}

/// Returns the answer's size in bytes.
pub(super) fn size(get_info: GetInfo, object: Handle, name: u32) -> Option<usize> {
    let mut size = 0;
    (get_info(object, name, 0, Out::NULL, Out::to(&mut size)) == CL_SUCCESS).then_some(size)
}

pub(super) fn values<T: Plain>(get_info: GetInfo, object: Handle, name: u32) -> Option<Vec<T>> {
    let mut values = vec![T::default(); size(get_info, object, name)?.div_ceil(size_of::<T>())];
    let status = ask(get_info, object, name, Answer::into_all(&mut values, Out::NULL));
    (status == CL_SUCCESS).then_some(values)
}

pub(super) fn text(get_info: GetInfo, object: Handle, name: u32) -> Option<String> {
    let bytes = values::<u8>(get_info, object, name)?;
    Some(String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next()?).into())
}
