//! Streaming the events of one live ring.

use std::io::ErrorKind;
use std::mem::offset_of;
use std::path::Path;
use std::sync::Arc;

use ringtap_core::control::Control;
use ringtap_core::lock::Lock;
use rustix::fs::OFlags;

use crate::native::Streams;
use crate::nixl::NixlCursor;
use crate::ring::open_file;
use crate::source::{compression_of, holds_archive};
use crate::{Batch, Bookmark, Cause, Error, Gap, ReadOptions, Remark, Ring, bookmark};

/// Whether a reader moves the ring's cursor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// The reader moves the cursor, which makes room for the writer. A ring has only one consumer.
    /// If it has one already, or the reader has no write permission, the reader watches instead.
    Consume,
    /// The reader changes nothing in the file, and reports the events that it misses.
    Watch,
}

/// Streams one ring, from its oldest unread event on.
///
/// Call [`poll`](Self::poll) to copy events out of the ring, and [`commit`](Self::commit) once you
/// have handled them. Only a commit moves the cursor, so a reader that dies between the two calls
/// loses nothing.
///
/// If the writer had lanes on, each thread's events keep their order, but there is no order between
/// threads.
#[derive(Debug)]
pub struct Reader {
    /// A [`SpanOutbox`](crate::SpanOutbox) shares it, and can outlast this reader.
    pub(crate) ring: Arc<Ring>,
    cursor: Cursor,
    role: Role,
    /// Whether it must stay on standby, even if the ring has no consumer.
    is_held_back: bool,
    /// The process that opened the ring. A forked child shares the consumer lock, and must not
    /// release it.
    pid: u32,
}

#[derive(Debug)]
enum Cursor {
    Native(Streams),
    Nixl(NixlCursor),
}

impl Cursor {
    fn new(ring: &Ring, consuming: bool) -> Result<Self, Cause> {
        Ok(match &ring.shared {
            Some(shared) => Self::Native(Streams::new(ring, shared, consuming)?),
            None => Self::Nixl(NixlCursor::new(ring, consuming)?),
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Role {
    /// Holds the consumer lock.
    Consumer,
    /// Was asked to consume, and watches until the current consumer leaves.
    Standby,
    /// Was asked to consume, but watches because it can't write to the file.
    ReadOnly,
    /// Was asked to watch.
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
        if holds_archive(&file) {
            return Err(Cause::ArchiveNotLive);
        }
        if let Some(compression) = compression_of(&file)? {
            return Err(Cause::Packed(compression.name()));
        }
        let ring = Ring::from_file(path, file, options, role == Role::Standby)?;
        if role == Role::Standby && Lock::Consumer.try_acquire(&ring.file)? {
            role = Role::Consumer;
        }
        let cursor = Cursor::new(&ring, role == Role::Consumer)?;
        Ok(Self {
            ring: Arc::new(ring),
            cursor,
            role,
            is_held_back: false,
            pid: std::process::id(),
        })
    }

    /// Returns the ring, which has the status and the writer's state.
    pub fn ring(&self) -> &Ring {
        &self.ring
    }

    /// Returns the ring, for another thread to read.
    #[doc(hidden)]
    pub fn shared_ring(&self) -> Arc<Ring> {
        self.ring.clone()
    }

    /// Returns whether a writer is evicting the file, or has just evicted it. That writer counts
    /// the unread rows as lost, so this reader must not deliver them.
    pub(crate) fn is_evicted(&self) -> bool {
        let Ring { file, format, .. } = self.ring();
        let Some(extension) = &format.extension else { return false };
        // An evicting writer holds the disposal and consumer locks until it has set `evicted`.
        if self.role == Role::Standby && Lock::Disposal.is_held(file).unwrap_or(false) {
            return true;
        }
        matches!(extension.read_control_word(file, offset_of!(Control, evicted)), Ok(1))
    }

    /// Changes the path that the ring reports, unless the ring is shared already. It does not rename
    /// the file.
    pub(crate) fn set_path(&mut self, path: &Path) {
        if let Some(ring) = Arc::get_mut(&mut self.ring) {
            ring.path = path.into();
        }
    }

    /// Returns whether this reader is the ring's consumer.
    pub fn is_consuming(&self) -> bool {
        self.role == Role::Consumer
    }

    /// Returns why this reader is only watching although it was asked to consume. Returns `None`
    /// if it is consuming, or was asked to watch.
    pub fn why_watching(&self) -> Option<Remark> {
        match self.role {
            Role::Standby => Some(Remark::ConsumerBusy),
            Role::ReadOnly => Some(Remark::ReadOnly),
            Role::Consumer | Role::Watcher => None,
        }
    }

    /// Fills `batch` with up to `max` events. Without a commit, the next poll returns them again.
    ///
    /// After an error with [`Cause::Changed`], you must open the file again.
    pub fn poll(&mut self, max: usize, batch: &mut Batch) -> Result<(), Error> {
        let ring = &self.ring;
        let result = match &mut self.cursor {
            Cursor::Nixl(cursor) => {
                cursor.poll(ring, max, batch).map_err(|cause| ring.error(cause))
            }
            Cursor::Native(streams) => streams.poll(ring, max, batch),
        };
        if result.is_err() {
            batch.clear();
        }
        result
    }

    /// Returns whether some of the ring's rows are in lanes.
    pub(crate) fn has_lanes(&self) -> bool {
        matches!(&self.cursor, Cursor::Native(streams) if streams.has_lanes())
    }

    /// Moves the cursor past the last batch's gap and its first `count` events.
    ///
    /// If the file has changed since the poll, nothing is stored and the next poll reports that.
    pub fn commit(&mut self, count: usize) {
        let _ = match &mut self.cursor {
            Cursor::Nixl(cursor) => cursor.commit(&self.ring, count),
            Cursor::Native(streams) => streams.commit(&self.ring, count),
        };
    }

    /// Sets `place` to where this reader is. With `batch`, which must be its last poll, it is where this
    /// reader will be once it has committed all of that.
    #[doc(hidden)]
    pub fn bookmark(&self, batch: Option<&Batch>, place: &mut Bookmark) {
        place.clear();
        match &self.cursor {
            Cursor::Nixl(cursor) => place.extend(cursor.bookmark(batch.map(Batch::events))),
            Cursor::Native(streams) => {
                streams.checkpoints(batch.is_some()).for_each(|it| bookmark::push(place, it))
            }
        }
    }

    /// Notes in a bookmark that its batch has been committed, and returns whether that has changed it.
    /// NIXL's batches are recognized by their content, which the next run in the file may repeat.
    #[doc(hidden)]
    pub fn mark_consumed(&self, place: &mut Bookmark) -> bool {
        matches!(&self.cursor, Cursor::Nixl(cursor) if cursor.mark_consumed(place))
    }

    /// Goes on from an earlier reader's bookmark, or as near to it as is possible. If the file has changed,
    /// the next poll reports that.
    pub(crate) fn resume(&mut self, saved: &[u64]) {
        let _ = match &mut self.cursor {
            Cursor::Nixl(cursor) => cursor.resume(&self.ring, saved),
            Cursor::Native(streams) => streams.resume(&self.ring, saved),
        };
    }

    /// Returns the gap between a bookmark and this reader, if another consumer has taken rows in between.
    #[doc(hidden)]
    pub fn gap_since(&self, saved: &[u64]) -> Option<Gap> {
        match &self.cursor {
            Cursor::Nixl(cursor) => (!cursor.is_at(saved)).then_some(Gap::Unknown),
            Cursor::Native(streams) => {
                let missed = streams.checkpoints(false).enumerate().map(|(stream, current)| {
                    bookmark::missed(current, bookmark::checkpoint(saved, stream))
                });
                Some(missed.fold(0, u64::saturating_add)).filter(|&rows| rows > 0).map(Gap::Lost)
            }
        }
    }

    /// Sets whether this reader is kept from consuming. A consumer then gives up its lock, withdraws its
    /// last batch, and stands by.
    pub(crate) fn hold_back(&mut self, is_held_back: bool) {
        self.is_held_back = is_held_back;
        // If the file has changed, the next poll reports that.
        if is_held_back
            && self.is_consuming()
            && let Ok(cursor) = Cursor::new(&self.ring, false)
        {
            self.cursor = cursor;
            self.role = Role::Standby;
            let _ = Lock::Consumer.release(&self.ring.file);
        }
    }

    /// Makes this reader the consumer, if it was asked to consume and the other consumer has left.
    /// Returns whether it took over. Call this after a commit.
    ///
    /// The attempt fails until this reader has caught up with the other consumer, so no event is
    /// missed or delivered twice.
    pub fn try_take_over(&mut self) -> bool {
        if self.role != Role::Standby
            || self.is_held_back
            || !Lock::Consumer.try_acquire(&self.ring.file).unwrap_or(false)
        {
            return false;
        }
        let result = match &mut self.cursor {
            Cursor::Nixl(cursor) => cursor.start_consuming(&self.ring),
            Cursor::Native(streams) => streams.start_consuming(&self.ring),
        };
        if result.unwrap_or(false) {
            self.role = Role::Consumer;
        } else {
            let _ = Lock::Consumer.release(&self.ring.file);
        }
        self.is_consuming()
    }

    /// Returns whether a NIXL ring was full at a position that this reader has not reached yet.
    ///
    /// The file does not record such a gap, so no later reader can know about it.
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
