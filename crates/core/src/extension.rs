//! What ringtap adds after the slots, where NIXL's readers never look.
//!
//! A preamble and a table of sections start on the first page boundary after the last slot.
//! Readers skip sections that they don't know, and refuse required features that they don't know.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use bytemuck::{Pod, Zeroable};
use ringtap_model::identity::Identity;

use crate::Layout;
use crate::control::Control;
use crate::sparse::PAGE;

const MAGIC: [u8; 8] = *b"RINGTAP\0";
const VERSION: u32 = 1;
const KNOWN_FEATURES: u64 = Extension::HEAP | Extension::ROWS_IN_LANES;
const SECTION_ALIGN: u64 = 128;
const MAX_SECTIONS: u32 = 64;
const MAX_IDENTITY_LEN: u64 = 16 << 10;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Preamble {
    magic: [u8; 8],
    version: u32,
    sections: u32,
    required_features: u64,
    file_len: u64,
}

/// An entry in the table of sections.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Section {
    /// The kind of section: one of the constants of this type, or a kind from a later release.
    pub kind: u32,
    reserved: u32,
    /// The offset from the start of the file, which is a multiple of 128.
    pub offset: u64,
    /// The length in bytes.
    pub len: u64,
}

pin_layout!(Preamble, size 32, align 8, {
    magic: 0, version: 8, sections: 12, required_features: 16, file_len: 24,
});
pin_layout!(Section, size 24, align 8, { kind: 0, offset: 8, len: 16 });

impl Section {
    /// A [`Control`], then an [`Identity`]. Every ringtap ring has this section.
    pub const CONTROL: u32 = 1;
    /// Running totals for each kernel, in a file of the first release.
    pub const KERNELS: u32 = 2;
    /// Trace records.
    pub const SPANS: u32 = 3;
    /// The text of the exception or panic that ended the process.
    pub const EXCEPTION: u32 = 4;
    /// Names, kernel totals and the threads' lanes. It is the last section, and is sparse.
    pub const HEAP: u32 = 5;
}

/// Why a file's extension can't be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BadExtension {
    /// A later release wrote the extension, with this version.
    #[error("ringtap extension version {0} found, expected {VERSION}: upgrade ringtap")]
    Version(u32),
    /// A later release wrote the extension, and requires these unknown features.
    #[error("the ring requires features {0:#x}, which this release lacks: upgrade ringtap")]
    Features(u64),
    /// The file ends early.
    #[error("the file is cut short: {found} bytes, expected {expected}")]
    Cut {
        /// The file's length.
        found: u64,
        /// The length that the writer gave the file.
        expected: u64,
    },
    /// The extension holds something that no writer produces.
    #[error("damaged ringtap extension: {0}")]
    Damaged(String),
    /// The file could not be read.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A checked table of sections. Each section is aligned, lies within the file, and overlaps no
/// other.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Extension {
    capacity: u64,
    file_len: u64,
    features: u64,
    control: Section,
    sections: Vec<Section>,
    /// Who writes the ring.
    pub identity: Identity,
}

impl Extension {
    /// A required feature: the kernel totals and some of the spans are in the heap section.
    pub const HEAP: u64 = 1;
    /// A required feature: some of the rows are in lanes, and not in the version 2 slots.
    pub const ROWS_IN_LANES: u64 = 2;

    /// Returns the offset of the extension in a ring with `capacity` slots.
    pub const fn offset(capacity: u64) -> u64 {
        Layout::V2.slot_offset(capacity).saturating_add(PAGE - 1) & !(PAGE - 1)
    }

    /// Lays out a new file: the control section, then a section for each kind and length.
    pub fn plan(capacity: u64, identity: Identity, others: &[(u32, u64)]) -> Self {
        let mut end = table_end(Self::offset(capacity), 1 + others.len() as u32);
        let mut place = |(kind, len): (u32, u64)| {
            // The heap starts on a page, so that no lane's header lies across two pages.
            let align = if kind == Section::HEAP { PAGE } else { SECTION_ALIGN };
            let offset = end.next_multiple_of(align);
            end = offset + len;
            Section { kind, reserved: 0, offset, len }
        };
        let control = place((Section::CONTROL, Control::LEN + identity.encode().len() as u64));
        let sections = std::iter::once(control).chain(others.iter().copied().map(place)).collect();
        let file_len = end.next_multiple_of(PAGE);
        Self { capacity, file_len, features: 0, control, sections, identity }
    }

    /// Makes the file `file_len` bytes long by extending its last section, and requires `features`
    /// of its readers.
    pub fn extend_last_section(&mut self, file_len: u64, features: u64) {
        if let Some(last) = self.sections.last_mut() {
            self.file_len = self.file_len.max(file_len / PAGE * PAGE);
            last.len = self.file_len - last.offset;
        }
        self.features |= features;
    }

    /// Returns whether the file requires this feature of its readers.
    pub fn requires(&self, feature: u64) -> bool {
        self.features & feature != 0
    }

    /// Writes the table and the identity into a file that is otherwise zeroes.
    pub fn write(&self, file: &File) -> io::Result<()> {
        file.write_all_at(&self.identity.encode(), self.control.offset + Control::LEN)?;
        let preamble = Preamble {
            magic: MAGIC,
            version: VERSION,
            sections: self.sections.len() as u32,
            required_features: self.features,
            file_len: self.file_len,
        };
        let table = [bytemuck::bytes_of(&preamble), bytemuck::cast_slice(&self.sections)].concat();
        file.write_all_at(&table, Self::offset(self.capacity))
    }

    /// Reads the extension of a file of `len` bytes. Returns `None` if the extension's magic bytes
    /// are not there.
    pub fn read(file: &File, len: u64, capacity: u64) -> Result<Option<Self>, BadExtension> {
        let start = Self::offset(capacity);
        if len < start.saturating_add(MAGIC.len() as u64)
            || read_at::<[u8; 8]>(file, start)? != MAGIC
        {
            return Ok(None);
        }
        if len < table_end(start, 0) {
            return Err(BadExtension::Cut { found: len, expected: start + PAGE });
        }
        let preamble: Preamble = read_at(file, start)?;
        preamble.validate(len)?;
        let sections = read_sections(file, start, &preamble)?;
        let control = sections
            .iter()
            .find(|section| section.kind == Section::CONTROL && section.len >= Control::LEN)
            .copied()
            .ok_or_else(|| BadExtension::Damaged("it has no control section".into()))?;
        let mut identity = vec![0; (control.len - Control::LEN).min(MAX_IDENTITY_LEN) as usize];
        file.read_exact_at(&mut identity, control.offset + Control::LEN)?;
        let identity = Identity::decode(&identity)
            .map_err(|problem| BadExtension::Damaged(problem.to_string()))?;
        let Preamble { file_len, required_features: features, .. } = preamble;
        let extension = Self { capacity, file_len, features, control, sections, identity };
        if features != 0 && extension.section(Section::HEAP).is_none() {
            return Err(BadExtension::Damaged("it has no heap section".into()));
        }
        Ok(Some(extension))
    }

    /// Returns the ring's number of slots.
    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// Returns the length of the whole file.
    pub fn file_len(&self) -> u64 {
        self.file_len
    }

    /// Returns the offset of the [`Control`] in the file.
    pub fn control_offset(&self) -> u64 {
        self.control.offset
    }

    /// Reads the word at `offset` within the [`Control`], without a mapping.
    pub fn read_control_word(&self, file: &File, offset: usize) -> io::Result<u64> {
        read_at(file, self.control.offset + offset as u64)
    }

    /// Returns the section of this kind, or `None` if the file has none.
    pub fn section(&self, kind: u32) -> Option<Section> {
        self.sections.iter().find(|section| section.kind == kind).copied()
    }
}

impl Preamble {
    fn validate(&self, len: u64) -> Result<(), BadExtension> {
        if self.version != VERSION {
            Err(BadExtension::Version(self.version))
        } else if self.required_features & !KNOWN_FEATURES != 0 {
            Err(BadExtension::Features(self.required_features & !KNOWN_FEATURES))
        } else if len < self.file_len {
            Err(BadExtension::Cut { found: len, expected: self.file_len })
        } else {
            Ok(())
        }
    }
}

fn read_sections(
    file: &File,
    start: u64,
    preamble: &Preamble,
) -> Result<Vec<Section>, BadExtension> {
    let mut end = table_end(start, preamble.sections);
    if preamble.sections > MAX_SECTIONS || end > preamble.file_len {
        let count = preamble.sections;
        return Err(BadExtension::Damaged(format!("a table of {count} sections does not fit")));
    }
    let mut sections = vec![Section::zeroed(); preamble.sections as usize];
    file.read_exact_at(bytemuck::cast_slice_mut(&mut sections), table_end(start, 0))?;
    sections.sort_by_key(|section| section.offset);
    for &Section { kind, offset, len, .. } in &sections {
        let fits = offset >= end && offset % SECTION_ALIGN == 0;
        end = offset.saturating_add(len);
        if !fits || end > preamble.file_len {
            return Err(BadExtension::Damaged(format!(
                "section {kind} ({len} bytes at {offset}) is misaligned, overlaps or overruns the file"
            )));
        }
    }
    Ok(sections)
}

/// Returns the offset after a preamble at `start` and a table of this many sections.
fn table_end(start: u64, sections: u32) -> u64 {
    start + (size_of::<Preamble>() + sections as usize * size_of::<Section>()) as u64
}

/// Reads one `T` at `offset`. Unlike a load from a mapping, this can't raise SIGBUS if the file is
/// truncated.
pub fn read_at<T: Pod>(file: &File, offset: u64) -> io::Result<T> {
    let mut value = T::zeroed();
    file.read_exact_at(bytemuck::bytes_of_mut(&mut value), offset)?;
    Ok(value)
}
