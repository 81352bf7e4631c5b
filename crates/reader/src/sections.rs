//! What a ring of ours may hold beside its rows.

use std::sync::atomic::AtomicU64;

use ringtap_core::clock::boot_ns;
use ringtap_core::extension::{BadExtension, Section};
use ringtap_core::kernels::KernelTable;

use crate::{Cause, Error, Ring, WriterState};

impl Ring {
    /// Its kernel totals, if it has them. They are exact whatever became of the rows.
    pub fn kernels(&self) -> Result<Option<KernelTable>, Error> {
        let now_ns = (self.writer_state()? == WriterState::Alive).then(boot_ns);
        self.read_section(Section::KERNELS, |words| KernelTable::read(words, now_ns))
    }

    fn read_section<T>(
        &self,
        kind: u32,
        read: impl FnOnce(&[AtomicU64]) -> Result<T, BadExtension>,
    ) -> Result<Option<T>, Error> {
        let section = self.shape.extension.as_ref().and_then(|extension| extension.section(kind));
        let Some(section) = section else { return Ok(None) };
        self.memory
            .run(|mapping| mapping.words_at(section.offset, section.len).map(read))
            .and_then(|result| result.transpose().map_err(Cause::Unsupported))
            .map_err(|cause| self.error(cause))
    }
}
