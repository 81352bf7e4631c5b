//! One live ring, streamed.

use std::io::ErrorKind;
use std::mem::offset_of;
use std::path::Path;

use ringtap_core::control::Control;
use ringtap_core::liveness::WriterState;
use ringtap_core::lock::Lock;
use rustix::fs::OFlags;

use crate::native::NativeCursor;
use crate::nixl::NixlCursor;
use crate::ring::open_file;
use crate::source::compression_of;
use crate::{Batch, Cause, Error, ReadOptions, Remark, Ring};

/// Whether a reader moves the ring's cursor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// It does, which makes room for the writer. A ring has one consumer, so a second one, or one
    /// without write permission, watches instead.
    Consume,
    /// It changes nothing, and reports what it misses.
    Watch,
}

/// Streams one ring, from its oldest unread event on.
///
/// [`poll`](Self::poll) copies events out, and [`commit`](Self::commit) says that they have been
/// handed on. Only then does the cursor move, so a reader that dies in between loses nothing.
#[derive(Debug)]
pub struct Reader {
    ring: Ring,
    cursor: Cursor,
    role: Role,
    /// A forked child shares the consumer's lock, and must not release it.
    pid: u32,
}

#[derive(Debug)]
enum Cursor {
    Native(NativeCursor),
    Nixl(NixlCursor),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Role {
    Consumer,
    Standby,
    ReadOnly,
    Watcher,
}

impl Reader {
    /// Opens a live ring.
    pub fn open(
        path: impl AsRef<Path>,
        options: &ReadOptions,
        access: Access,
    ) -> Result<Self, Error> {
        let path = path.as_ref();
        Self::try_open(path, &options.salvage(false), access)
            .map_err(|cause| Error::new(path, cause))
    }

    fn try_open(path: &Path, options: &ReadOptions, access: Access) -> Result<Self, Cause> {
        let (file, mut role) = match access {
            Access::Watch => (open_file(path, OFlags::RDONLY, false)?, Role::Watcher),
            Access::Consume => match open_file(path, OFlags::RDWR, false) {
                Err(Cause::Io(error))
                    if matches!(
                        error.kind(),
                        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem
                    ) =>
                {
                    (open_file(path, OFlags::RDONLY, false)?, Role::ReadOnly)
                }
                result => (result?, Role::Standby),
            },
        };
        if let Some(compression) = compression_of(&file)? {
            return Err(Cause::Packed(compression.name()));
        }
        let ring = Ring::from_file(path, file, options, role == Role::Standby)?;
        if role == Role::Standby && Lock::Consumer.try_acquire(&ring.file)? {
            role = Role::Consumer;
        }
        let consuming = role == Role::Consumer;
        let cursor = match &ring.shared {
            Some(shared) => {
                Cursor::Native(ring.memory.run(|_| NativeCursor::new(shared.clone(), consuming))?)
            }
            None => Cursor::Nixl(NixlCursor::new(&ring, consuming)?),
        };
        Ok(Self { ring, cursor, role, pid: std::process::id() })
    }

    /// The ring, for its status and its writer.
    pub fn ring(&self) -> &Ring {
        &self.ring
    }

    /// Whether a writer is removing the file, or has just done so, and counts its rows as evicted.
    pub(crate) fn came_too_late(&self) -> bool {
        let Ring { file, format, .. } = &self.ring;
        let Some(extension) = &format.extension else { return false };
        // An evicting writer holds the disposal and consumer locks until it has set `evicted`.
        (self.role == Role::Standby && Lock::Disposal.is_held(file).unwrap_or(false))
            || extension
                .read_control_word(file, offset_of!(Control, evicted))
                .is_ok_and(|it| it == 1)
    }

    /// Has its ring go by another path than the one that it was opened by.
    pub(crate) fn rename(&mut self, path: &Path) {
        self.ring.path = path.into();
    }

    /// Whether it is the ring's consumer.
    pub fn is_consuming(&self) -> bool {
        self.role == Role::Consumer
    }

    /// Why it watches, if it was asked to consume.
    pub fn why_watching(&self) -> Option<Remark> {
        match self.role {
            Role::Standby => Some(Remark::ConsumerBusy),
            Role::ReadOnly => Some(Remark::ReadOnly),
            Role::Consumer | Role::Watcher => None,
        }
    }

    /// Fills `batch` with up to `max` events. Without a commit, the next poll gives them again.
    ///
    /// After [`Cause::Changed`] the file must be opened anew.
    pub fn poll(&mut self, max: usize, batch: &mut Batch) -> Result<(), Error> {
        let ring = &self.ring;
        let result = match &mut self.cursor {
            Cursor::Nixl(cursor) => cursor.poll(ring, max, batch),
            Cursor::Native(cursor) => match ring.memory.run(|_| cursor.poll(max, false, batch)) {
                // Only a writer that is gone leaves a slot unfinished for good.
                Ok(true) if ring.writer_state()? != WriterState::Alive => {
                    ring.memory.run(|_| cursor.poll(max, true, batch)).map(drop)
                }
                result => result.map(drop),
            },
        };
        result.map_err(|cause| {
            batch.clear();
            ring.error(cause)
        })
    }

    /// Passes the last batch's gap and its first `count` events.
    ///
    /// If the file has changed meanwhile nothing is stored, and the next poll says so.
    pub fn commit(&mut self, count: usize) {
        let _ = match &mut self.cursor {
            Cursor::Nixl(cursor) => cursor.commit(&self.ring, count),
            Cursor::Native(cursor) => self.ring.memory.run(|_| cursor.commit(count)),
        };
    }

    /// Becomes the consumer, if it was asked to be and the other one has left. Call it after a
    /// commit. It waits until it has caught up, so no event is missed or given twice.
    pub fn try_take_over(&mut self) -> bool {
        if self.role != Role::Standby
            || !Lock::Consumer.try_acquire(&self.ring.file).unwrap_or(false)
        {
            return false;
        }
        let result = match &mut self.cursor {
            Cursor::Nixl(cursor) => cursor.start_consuming(&self.ring),
            Cursor::Native(cursor) => self.ring.memory.run(|_| cursor.start_consuming()),
        };
        if result.unwrap_or(false) {
            self.role = Role::Consumer;
        } else {
            let _ = Lock::Consumer.release(&self.ring.file);
        }
        self.is_consuming()
    }

    /// Whether a ring of NIXL's was full at a point that has not been reached. The file does not
    /// record that, so it is forgotten with this reader.
    pub fn has_unreported_gap(&self) -> bool {
        matches!(&self.cursor, Cursor::Nixl(cursor) if cursor.has_unreported_gap())
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if self.is_consuming() && self.pid == std::process::id() {
            let _ = Lock::Consumer.release(&self.ring.file);
        }
    }
}
