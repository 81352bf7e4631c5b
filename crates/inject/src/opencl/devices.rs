//! Gives each device its number, and its handle in this process's ring.

use std::collections::BTreeMap;

use ringtap_writer::device::Device;

use super::abi::{
    CL_CONTEXT_DEVICES, CL_DEVICE_PARENT_DEVICE, CL_DEVICE_PLATFORM, CL_DEVICE_TYPE_ALL,
    CL_SUCCESS, Dispatch, Handle, Out,
};
use super::clock::Clock;
use super::locks::ForkSafe;
use super::query;
use crate::ring::ring;

/// It only guards against a runtime whose devices are their own parents.
const MAX_PARTITION_DEPTH: usize = 16;

/// The devices of each platform that has been used. They last as long as the process.
static KNOWN: ForkSafe<BTreeMap<Handle, &'static KnownDevice>> = ForkSafe::new();
/// By the devices' numbers.
static RECORDERS: ForkSafe<BTreeMap<usize, Device>> = ForkSafe::new();

pub(super) struct KnownDevice {
    number: usize,
    pub(super) clock: Clock,
}

impl KnownDevice {
    /// A sub-device counts as the device that it is a part of.
    pub(super) fn find(next: &Dispatch, device: Handle) -> &'static Self {
        let parent = |device: &Handle| {
            query::value::<Handle>(next.clGetDeviceInfo, *device, CL_DEVICE_PARENT_DEVICE)?
                .non_null()
        };
        let ancestors = std::iter::successors(Some(device), parent);
        let whole = ancestors.take(MAX_PARTITION_DEPTH).last().unwrap_or(device);
        if let Some(known) = KNOWN.lock().get(&whole) {
            return known;
        }
        // Other platforms are left alone, because listing their devices would start their drivers.
        let siblings = devices_of_platform(next, whole).unwrap_or_default();
        let mut known = KNOWN.lock();
        for device in siblings.into_iter().chain([whole]) {
            let number = known.len();
            known
                .entry(device)
                .or_insert_with(|| Box::leak(Box::new(Self { number, clock: Clock::default() })));
        }
        known[&whole]
    }

    pub(super) fn first_of_context(next: &Dispatch, context: Handle) -> Option<&'static Self> {
        let devices = query::values(next.clGetContextInfo, context, CL_CONTEXT_DEVICES)?;
        Some(Self::find(next, *devices.first()?))
    }

    /// Creates the ring if this is the process's first record.
    pub(super) fn recorder(&self) -> Device {
        if let Some(recorder) = RECORDERS.lock().get(&self.number) {
            return recorder.clone();
        }
        let recorder = ring().kernels.device(&format!("opencl:{}", self.number));
        RECORDERS.lock().entry(self.number).or_insert(recorder).clone()
    }
}

fn devices_of_platform(next: &Dispatch, device: Handle) -> Option<Vec<Handle>> {
    let platform = query::value(next.clGetDeviceInfo, device, CL_DEVICE_PLATFORM)?;
    let list = |room, devices: Out<Handle>, count: Out<u32>| {
        let status = (next.clGetDeviceIDs)(platform, CL_DEVICE_TYPE_ALL, room, devices, count);
        (status == CL_SUCCESS).then_some(())
    };
    let mut count = 0;
    list(0, Out::NULL, Out::to(&mut count))?;
    let mut devices = vec![Handle::NULL; count as usize];
    list(count, Out::to_all(&mut devices), Out::NULL)?;
    Some(devices)
}

pub(super) fn after_fork() {
    KNOWN.abandon_if_locked();
    RECORDERS.abandon();
}
