//! Detects and validates a file's format. It uses only `pread`, so an invalid file is never mapped.

use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;

use ringtap_core::control::Control;
use ringtap_core::extension::{BadExtension, Extension};
use ringtap_core::header::{HEADER_LEN, Header};
use ringtap_core::stamp::Stamp;
use ringtap_core::{Layout, TELEMETRY_VERSION};

use crate::{Cause, ReadOptions, foreign};

/// A higher number in the place of the version shows that the file is something else.
const MAX_VERSION: u32 = 255;
/// How many slots are sampled to tell layouts apart.
const SAMPLE_SLOTS: u64 = 64;
/// How many bytes after the slots must be zeroes for a longer file to count as padded.
const PADDING_SAMPLE: u64 = 16 << 10;

/// A file's detected format.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct FileFormat {
    pub(crate) layout: Layout,
    pub(crate) capacity: u64,
    /// Only a ringtap ring has an extension.
    pub(crate) extension: Option<Extension>,
    /// What is wrong with the file. It is only ever set when salvaging.
    pub(crate) damage: Option<Damage>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Damage {
    pub(crate) description: String,
    /// How many complete slots the file still has.
    pub(crate) whole_slots: u64,
}

pub(crate) fn detect(file: &File, options: &ReadOptions) -> Result<FileFormat, Cause> {
    let len = file.metadata()?.len();
    let mut start = [0; HEADER_LEN as usize];
    let start = &mut start[..len.min(HEADER_LEN) as usize];
    file.read_exact_at(start, 0).map_err(Cause::from_read)?;
    let header = parse_header(start, options)?;
    let probe = Probe { file, len, header };

    let (layout, checked) = match probe.extension() {
        Ok(None) => {
            let layout = probe.layout(options.layout)?;
            (layout, probe.check_length(layout).map(|()| None))
        }
        // The file is a ringtap ring, though its extension may be damaged.
        extension => match options.layout {
            None | Some(Layout::V2) => (Layout::V2, extension),
            Some(expected) => {
                return Err(Cause::UnexpectedLayout { found: "a ringtap ring".into(), expected });
            }
        },
    };
    let capacity = header.capacity;
    let description = match checked {
        Ok(extension) => return Ok(FileFormat { layout, capacity, extension, damage: None }),
        Err(Cause::Cut { found, expected, .. }) if options.salvage => {
            format!("it has {found} of {expected} bytes")
        }
        Err(Cause::Damaged(description)) if options.salvage => description,
        Err(cause) => return Err(cause),
    };
    let damage = Damage { description, whole_slots: probe.whole_slots(layout) };
    Ok(FileFormat { layout, capacity, extension: None, damage: Some(damage) })
}

/// Parses and validates a file's first bytes. The version is checked first, because a later version
/// may move the other fields.
pub(crate) fn parse_header(start: &[u8], options: &ReadOptions) -> Result<Header, Cause> {
    let header = bytemuck::try_pod_read_unaligned::<Header>(start);
    let has_rings_version = |header: Header| {
        Layout::ALL.iter().any(|layout| layout.version() == header.version)
            || ((1..=MAX_VERSION).contains(&header.version)
                && header.expected_version == header.version)
    };
    if !header.is_ok_and(has_rings_version) {
        let has_wild_version = header.is_ok_and(|header| header.version > MAX_VERSION);
        let unknown = has_wild_version.then_some("binary data of an unknown kind");
        if let Some(seems) = foreign::describe(start).or(unknown) {
            return Err(Cause::Foreign { seems });
        }
    }
    let header = match header {
        Ok(header) => header,
        Err(_) if start.is_empty() => return Err(Cause::NotReady("the file is empty")),
        Err(_) => return Err(Cause::NoHeader { found: start.len() as u64 }),
    };
    let found = header.version;
    if found == 0 {
        return Err(Cause::NotReady("found version 0"));
    }
    if let Some(expected) = options.expect_version.filter(|&expected| expected != found) {
        return Err(Cause::UnexpectedVersion { found, expected });
    }
    if !Layout::ALL.iter().any(|layout| layout.version() == found) {
        return Err(Cause::UnknownVersion { found });
    }
    if header.expected_version == 0 {
        return Err(Cause::NotReady("found expected_version 0"));
    }
    header.validate()?;
    Ok(header)
}

/// A file whose header is valid, and whose other parts are still to be checked.
struct Probe<'a> {
    file: &'a File,
    len: u64,
    header: Header,
}

impl Probe<'_> {
    /// Returns the validated extension, or `None` if ringtap did not write the file.
    fn extension(&self) -> Result<Option<Extension>, Cause> {
        if self.header.version != TELEMETRY_VERSION {
            return Ok(None);
        }
        let cut =
            |expected, what: &str| Cause::Cut { found: self.len, expected, what: what.into() };
        match Extension::read(self.file, self.len, self.header.capacity) {
            Ok(Some(extension)) => self.check_positions(&extension).map(|()| Some(extension)),
            Ok(None) if !self.has_stamps()? => Ok(None),
            Ok(None) => {
                let shortest = Extension::offset(self.header.capacity) + 4096;
                if self.len < shortest {
                    return Err(cut(shortest, "the smallest ringtap ring of this capacity"));
                }
                Err(Cause::Damaged(
                    "found no ringtap extension after slots that ringtap wrote".into(),
                ))
            }
            Err(BadExtension::Cut { expected, .. }) => Err(cut(expected, "this ringtap ring")),
            Err(BadExtension::Damaged(problem)) => {
                Err(Cause::Damaged(format!("in the extension, {problem}")))
            }
            Err(BadExtension::Io(error)) => Err(Cause::from_read(error)),
            Err(later_release) => Err(Cause::Unsupported(later_release)),
        }
    }

    fn check_positions(&self, extension: &Extension) -> Result<(), Cause> {
        let word = |offset| extension.read_control_word(self.file, offset);
        let mut consumed = 0;
        let mut claim = 0;
        // A read may tear a word that a live writer is storing, but hardly three times in a row.
        for _ in 0..3 {
            consumed = word(offset_of!(Control, consumed))?;
            claim = word(offset_of!(Control, claim))?;
            if consumed <= claim && claim < 1 << 62 {
                return Ok(());
            }
        }
        Err(Cause::Damaged(format!("found {consumed} events consumed of {claim} written")))
    }

    /// Returns whether the slots have stamps, which shows that ringtap wrote them.
    fn has_stamps(&self) -> Result<bool, Cause> {
        let sample = self.sample(Layout::V2)?;
        let slots = sample.chunks_exact(Layout::V2.slot_len() as usize);
        // One slot's padding could look like a stamp, and a real NIXL file must never be refused.
        let has_nixl_length =
            self.len == self.full_len(Layout::V2) || self.len == self.full_len(Layout::V2Coded);
        let min_slots = if has_nixl_length { 2 } else { 1 };
        Ok(slots.len() >= min_slots
            && (0..).zip(slots).all(|(index, slot)| {
                Stamp::of_slot(&bytemuck::pod_read_unaligned(slot))
                    .fits_slot(index, self.header.mask)
            }))
    }

    fn layout(&self, chosen: Option<Layout>) -> Result<Layout, Cause> {
        let version = self.header.version;
        match chosen {
            Some(layout) if layout.version() == version => Ok(layout),
            Some(expected) => {
                Err(Cause::UnexpectedLayout { found: format!("version {version}"), expected })
            }
            None if version == TELEMETRY_VERSION => self.version_2_layout(),
            None => {
                let layout = Layout::ALL.iter().find(|layout| layout.version() == version);
                layout.copied().ok_or(Cause::UnknownVersion { found: version })
            }
        }
    }

    /// Chooses between the two layouts of version 2. The content counts for more than the length,
    /// because a truncated or padded copy may have the other layout's length.
    fn version_2_layout(&self) -> Result<Layout, Cause> {
        let named = self.full_len(Layout::V2);
        let coded = self.full_len(Layout::V2Coded);
        let (plausible, sampled) = self.count_plausible(Layout::V2)?;
        let looks_named = plausible * 2 > sampled;
        // Two thirds of a named slot can look like coded slots, so every slot must be plausible.
        let (plausible, sampled) = self.count_plausible(Layout::V2Coded)?;
        let looks_coded = plausible == sampled && sampled > 0;
        match (looks_named, looks_coded) {
            (true, false) => Ok(Layout::V2),
            (false, true) => Ok(Layout::V2Coded),
            _ if self.len == named => Ok(Layout::V2),
            _ if self.len == coded => Ok(Layout::V2Coded),
            _ => Err(Cause::Ambiguous { found: self.len, named, coded }),
        }
    }

    /// Returns how many of the sampled slots are plausible in `layout`, and how many were sampled.
    fn count_plausible(&self, layout: Layout) -> Result<(usize, usize), Cause> {
        let sample = self.sample(layout)?;
        let slots = sample.chunks_exact(layout.slot_len() as usize);
        Ok((slots.clone().filter(|slot| layout.is_plausible(slot)).count(), slots.len()))
    }

    /// Reads the first slots that this run certainly wrote. Later slots may be an earlier run's.
    fn sample(&self, layout: Layout) -> Result<Vec<u8>, Cause> {
        let Header { write_pos, read_pos, capacity, .. } = self.header;
        let written = if read_pos > write_pos { capacity } else { write_pos };
        let count = written.min(self.whole_slots(layout)).min(SAMPLE_SLOTS);
        self.read(HEADER_LEN, count * layout.slot_len())
    }

    fn check_length(&self, layout: Layout) -> Result<(), Cause> {
        let found = self.len;
        let expected = self.full_len(layout);
        let what = || format!("layout {layout} with {} slots", self.header.capacity);
        if found < expected {
            return Err(Cause::Cut { found, expected, what: what() });
        }
        let padding = self.read(expected, (found - expected).min(PADDING_SAMPLE))?;
        if padding.iter().any(|&byte| byte != 0) {
            return Err(Cause::Damaged(format!(
                "{found} bytes, expected {expected} for {}, and the rest is not zeroes",
                what()
            )));
        }
        Ok(())
    }

    fn full_len(&self, layout: Layout) -> u64 {
        layout.slot_offset(self.header.capacity)
    }

    fn whole_slots(&self, layout: Layout) -> u64 {
        ((self.len - HEADER_LEN) / layout.slot_len()).min(self.header.capacity)
    }

    fn read(&self, offset: u64, len: u64) -> Result<Vec<u8>, Cause> {
        let mut bytes = vec![0; len as usize];
        self.file.read_exact_at(&mut bytes, offset).map_err(Cause::from_read)?;
        Ok(bytes)
    }
}
