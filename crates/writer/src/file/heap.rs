//! Decides how long a new ring's heap is, and how far it may grow.
//!
//! Only the start of the heap is reserved with the ring, and counted against the directory's budget.
//! The rest is a hole, from which the writer reserves pages as threads and names appear.

use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::Arc;

use ringtap_core::clock::Epoch;
use ringtap_core::extension::{Extension, Section};
use ringtap_core::heap;
use ringtap_core::mapping::{Mapping, Region};

use super::NewSection;
use super::budget::Room;
use crate::heap::GrowthLimits;
use crate::lanes::{Lanes, Shape};
use crate::system::file_size_limit;

/// Lanes never take a ring past this part of the budget, so that one process with many threads
/// leaves room for the other ranks of its job.
const BUDGET_SHARES: u64 = 8;
/// Growth leaves free the part of the file system that is outside the budget, up to this much.
const MAX_KEPT_FREE: u64 = 256 << 20;

/// The heap that a new ring is to have.
#[derive(Debug, Clone, Copy)]
pub(crate) struct NewHeap {
    pub(crate) shape: Shape,
    pub(crate) epoch: Epoch,
    /// The least length of the file to reserve at once.
    pub(crate) reserved_file_len: u64,
}

/// A heap that has its place in a planned file.
pub(super) struct PlacedHeap {
    /// Its `len` is the part that is reserved with the ring.
    pub(super) section: NewSection,
    shape: Shape,
    limits: GrowthLimits,
}

impl NewHeap {
    /// Returns the features that a reader of the ring must understand.
    pub(super) fn features(&self) -> u64 {
        let for_kernels = if self.shape.has_kernels() { Extension::HEAP } else { 0 };
        let for_rows = if self.shape.row_slots > 0 { Extension::ROWS_IN_LANES } else { 0 };
        for_kernels | for_rows
    }

    /// Adds the hole to `extension`, which so far ends with the heap's reserved part.
    pub(super) fn place(
        self,
        extension: &mut Extension,
        room: &Room,
        directory: &Path,
    ) -> PlacedHeap {
        let Self { shape, epoch, .. } = self;
        let reserved_file_len = extension.file_len();
        let offset = extension.section(Section::HEAP).map_or(0, |section| section.offset);
        let reserved = reserved_file_len - offset;
        let file_len = (offset + shape.full_len())
            .min(reserved_file_len.saturating_add(room.spare))
            .min(file_size_limit());
        extension.extend_last_section(file_len, 0);

        // The path is absolute, because the process may change its working directory.
        let directory = std::path::absolute(directory).unwrap_or_else(|_| directory.into());
        let limits = GrowthLimits {
            for_lanes: (room.budget / BUDGET_SHARES).min(file_len).max(reserved_file_len) - offset,
            directory: CString::new(directory.into_os_string().into_vec()).unwrap_or_default(),
            keep_free: room.outside_budget.min(MAX_KEPT_FREE),
        };
        let start = heap::plan(reserved, shape.max_lanes, epoch);
        PlacedHeap {
            section: NewSection { kind: Section::HEAP, len: reserved, start },
            shape,
            limits,
        }
    }
}

impl PlacedHeap {
    pub(super) fn into_lanes(self, mapping: &Arc<Mapping>, extension: &Extension) -> Option<Lanes> {
        let section = extension.section(Section::HEAP)?;
        let region = Region::new(mapping.clone(), section.offset, section.len)?;
        Some(Lanes::new(region, self.section.len, self.limits, self.shape))
    }
}
