//! Counts some of a device's memory for as long as the program holds it.

use ringtap_writer::device::Device;

/// Dropping it records the release. In a forked child, an inherited one records nothing.
pub(crate) struct InUse {
    device: Device,
    bytes: u64,
}

impl InUse {
    pub(crate) fn record(device: Device, bytes: u64) -> Self {
        device.record_allocation(bytes);
        Self { device, bytes }
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        self.device.record_deallocation(self.bytes);
    }
}
