//! Reads an archive's members as the files of a directory are read.

use std::path::{Path, PathBuf};

use ringtap_core::evictions::{Evictions, Record};

use crate::observer::with_progress;
use crate::source::{Archive, Member, Wanted};
use crate::{Error, Notice, Observer, Remark, Ring, Source, directory};

/// What a ring knows of the archive that it was read from.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Membership {
    evictions: Option<Evictions>,
}

impl Ring {
    /// Returns whether the ring is a member of an archive. Its [`path`](Self::path) is then the
    /// archive's path followed by the member's name, and can't be opened.
    pub fn is_archived(&self) -> bool {
        self.membership.is_some()
    }

    /// Returns what writers had evicted from the ring's directory when it was archived.
    ///
    /// Returns `None` unless the archive has an eviction record before this ring.
    pub fn archived_evictions(&self) -> Option<Evictions> {
        self.membership?.evictions
    }
}

/// The archive that is being read.
pub(crate) struct Members {
    archive: Archive,
    is_named: bool,
    /// The directory and the counts of the latest eviction record.
    evicted: Option<(PathBuf, Evictions)>,
    has_read_any: bool,
}

impl Members {
    /// `is_named` says whether the user named the archive itself, and not just its directory.
    pub(crate) fn new(archive: Archive, is_named: bool) -> Self {
        Self { archive, is_named, evicted: None, has_read_any: false }
    }

    /// Visits members until one can be read. Returns `None` at the archive's end.
    pub(crate) fn next<T>(
        &mut self,
        wanted: Wanted,
        observer: &mut dyn Observer,
        visit: &mut impl FnMut(Source, &mut dyn Observer) -> Result<T, Error>,
    ) -> Option<Result<T, Error>> {
        let path = self.archive.path().to_owned();
        loop {
            match with_progress(&path, observer, |progress| self.archive.next(wanted, progress)) {
                Ok(Some(Member::Source(source))) => match visit(self.mark(source), observer) {
                    Ok(found) => {
                        self.has_read_any = true;
                        return Some(Ok(found));
                    }
                    Err(error) => observer.notice(Notice::Skipped(error)),
                },
                Ok(Some(Member::EvictionRecord(path, file))) => match Record::read(&file) {
                    Ok(record) => self.report(directory::parent(&path), record.total(), observer),
                    Err(error) => observer.notice(Notice::Skipped(Error::new(path, error))),
                },
                Ok(Some(Member::Unreadable(error))) => observer.notice(Notice::Skipped(error)),
                Ok(Some(Member::Ignored)) => {}
                Ok(None) => {
                    if !self.has_read_any {
                        observer.notice(Notice::Remark(path, Remark::EmptyArchive));
                    }
                    return None;
                }
                Err(error) if self.is_named || self.has_read_any || self.archive.is_snapshot() => {
                    // The error says enough, so no notice calls the archive empty.
                    self.has_read_any = true;
                    return Some(Err(error));
                }
                // A directory may hold anything, and nothing says that this archive has rings.
                Err(error) => {
                    observer.notice(Notice::Skipped(error));
                    return None;
                }
            }
        }
    }

    fn mark(&self, mut source: Source) -> Source {
        if let Source::Ring(ring) = &mut source {
            let own = self.evicted.as_ref().filter(|(of, _)| of == directory::parent(ring.path()));
            ring.membership = Some(Membership { evictions: own.map(|(_, evictions)| *evictions) });
        }
        source
    }

    fn report(&mut self, directory: &Path, evictions: Evictions, observer: &mut dyn Observer) {
        if evictions.rings > 0 {
            observer.notice(Notice::Remark(directory.into(), Remark::EvictedEarlier(evictions)));
            self.evicted = Some((directory.into(), evictions));
        }
    }
}
