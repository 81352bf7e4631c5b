//! Following live rings and directories of rings, through their writers' restarts.

mod backoff;
mod resting;
mod run;
mod scanner;
mod target;

use std::collections::VecDeque;
use std::mem::{Discriminant, discriminant};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ringtap_core::directory::is_disk_backed;
use ringtap_core::lock::Lock;
use ringtap_model::identity::FileId;

use self::backoff::Backoff;
use self::resting::{RestingFiles, WriteMark};
pub use self::run::{Sink, Until};
use self::scanner::{Filter, Found, Scanner};
use crate::{Access, Batch, Error, Notice, ReadOptions, Reader, Remark, Ring, SigbusHandler};

/// The most events that one ring delivers before the other rings have their turns.
const EVENTS_PER_TURN: usize = 4096;
/// The rows that a lane holds by default.
const USUAL_LANE_ROWS: u64 = 4096;
/// How often an idle ring is checked for a writer that has ended or a consumer that has left.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// How long a ring's remark is suppressed if it is of the same kind as the last one.
const REMARK_INTERVAL: Duration = Duration::from_secs(10);

/// Streams rings and directories of rings, as their writers start, end and restart.
///
/// A follower works in *rounds*, in which each open ring has one turn to deliver a batch. The
/// simplest way to use it is to call [`run`](Self::run) with a [`Sink`]. To write your own loop,
/// call [`poll`](Self::poll) instead.
///
/// This example counts a directory's events, until there has been none for five seconds:
///
/// ```no_run
/// use std::ops::ControlFlow;
/// use std::time::Duration;
///
/// use ringtap_reader::{Access, Delivery, Error, Follower, Notice, ReadOptions, Sink, Until};
///
/// struct Counter(usize);
///
/// impl Sink for Counter {
///     type Error = Error;
///
///     fn rows(&mut self, delivery: Delivery) -> Result<(), Error> {
///         self.0 += delivery.batch().events().len();
///         delivery.commit_all();
///         Ok(())
///     }
///
///     fn notice(&mut self, notice: Notice) -> Result<(), Error> {
///         eprintln!("{notice}");
///         Ok(())
///     }
/// }
///
/// let mut follower = Follower::new(["/dev/shm/job7".into()], &ReadOptions::new(), Access::Watch);
/// let until = Until::new().idle(Some(Duration::from_secs(5)));
/// let mut counter = Counter(0);
/// follower.run(&mut counter, until, |_, _, pause| {
///     std::thread::sleep(pause);
///     Ok::<_, Error>(ControlFlow::Continue(()))
/// })?;
/// println!("{} events", counter.0);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct Follower {
    scanner: Scanner,
    /// The open rings, in ascending order of id.
    rings: Vec<Followed>,
    resting: RestingFiles,
    /// The index of the ring whose turn is next, or `None` between rounds.
    turn: Option<usize>,
    pending: VecDeque<PendingUpdate>,
    batch: Batch,
    backoff: Backoff,
    next_id: u64,
    idle_check_at: Instant,
    /// Whether the current round checks its idle rings.
    is_idle_check_due: bool,
    has_warned_of_disk: bool,
}

/// An [`Update`] that `poll` has yet to return. Unlike an `Update`, it borrows nothing.
#[derive(Debug)]
enum PendingUpdate {
    Notice(Notice),
    /// Holds the ring's id.
    Opened(u64),
    Closed(Box<Followed>),
}

/// What [`Follower::poll`] returns.
#[derive(Debug)]
#[non_exhaustive]
pub enum Update<'a> {
    /// A ring has events or a gap. They are delivered again unless they are committed.
    Rows(Delivery<'a>),
    /// A ring is now followed.
    Opened(&'a Followed),
    /// A ring is no longer followed. It has been drained, or its file can no longer be read.
    Closed(Box<Followed>),
    /// There is a message for the user.
    Notice(Notice),
    /// Every ring has had its turn. Pause for this long before the next poll. The pause is zero
    /// while any ring seems to have more events.
    RoundEnded(Duration),
}

/// A ring that a [`Follower`] has open.
#[derive(Debug)]
pub struct Followed {
    id: u64,
    file: FileId,
    reader: Reader,
    /// The id of the ring that had this path before. That ring must be drained first.
    predecessor: Option<u64>,
    /// Why the ring will be closed if its next poll is empty.
    close_reason: Option<Remark>,
    /// If the ring is to rest, how far it had been written before its last poll.
    resting_mark: Option<WriteMark>,
    /// The kind and the time of the last remark that was reported.
    last_remark: Option<(Discriminant<Remark>, Instant)>,
}

impl Followed {
    /// Returns a number that is different for each ring that this follower opens.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Returns the ring. Its path is the one that it had when it was opened.
    pub fn ring(&self) -> &Ring {
        self.reader.ring()
    }

    /// Returns the ring's reader, which knows whether it is consuming.
    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    fn notice(&self, remark: Remark) -> PendingUpdate {
        PendingUpdate::Notice(Notice::Remark(self.ring().path().into(), remark))
    }

    /// Limits repeated remarks, so that they don't flood the user. Every restart is reported.
    fn should_report(&mut self, remark: &Remark) -> bool {
        let kind = discriminant(remark);
        if *remark != Remark::Restarted
            && let Some((last_kind, reported_at)) = self.last_remark
            && last_kind == kind
            && reported_at.elapsed() < REMARK_INTERVAL
        {
            return false;
        }
        self.last_remark = Some((kind, Instant::now()));
        true
    }
}

/// One ring's batch. Commit it once you have handled it, or it is delivered again.
#[derive(Debug)]
pub struct Delivery<'a> {
    from: &'a mut Followed,
    batch: &'a Batch,
}

impl<'a> Delivery<'a> {
    /// Returns the ring that the batch is from.
    pub fn from(&self) -> &Followed {
        self.from
    }

    /// Returns the batch, which holds the gap and the events.
    pub fn batch(&self) -> &'a Batch {
        self.batch
    }

    /// Moves the ring's reader past the gap and the first `count` events.
    pub fn commit(self, count: usize) {
        self.from.reader.commit(count);
    }

    /// Moves the ring's reader past the whole batch.
    pub fn commit_all(self) {
        self.commit(usize::MAX);
    }

    /// Discards the batch, and moves the ring's reader to an earlier reader's [bookmark](Reader::bookmark).
    #[doc(hidden)]
    pub fn resume(self, bookmark: &[u64]) -> &'a Followed {
        self.from.reader.resume(bookmark);
        self.from
    }

    /// Discards the batch, and does what [`Follower::hold_back`] does.
    #[doc(hidden)]
    pub fn hold_back(self) {
        self.from.reader.hold_back(true);
    }
}

impl Follower {
    /// Creates a follower. Each path may be a ring or a directory, and need not exist yet.
    pub fn new(
        paths: impl IntoIterator<Item = PathBuf>,
        options: &ReadOptions,
        access: Access,
    ) -> Self {
        Self {
            scanner: Scanner::new(paths, options, access),
            rings: Vec::new(),
            resting: RestingFiles::new(),
            turn: None,
            pending: VecDeque::new(),
            batch: Batch::new(),
            backoff: Backoff::new(),
            next_id: 0,
            idle_check_at: Instant::now(),
            is_idle_check_due: false,
            has_warned_of_disk: false,
        }
    }

    /// Makes it pass over the rings that `is_wanted` refuses, without taking their locks. It asks again if
    /// such a file is rewritten.
    #[doc(hidden)]
    pub fn only(
        &mut self,
        is_wanted: impl Fn(&Ring) -> bool + Send + Sync + RefUnwindSafe + UnwindSafe + 'static,
    ) {
        self.scanner.filter = Some(Filter(Box::new(is_wanted)));
    }

    /// Lowers the limit on open rings, for a caller that needs this many more file descriptors for each.
    #[doc(hidden)]
    pub fn reserve_descriptors(&mut self, per_ring: usize) {
        self.scanner.descriptors_per_ring = per_ring.saturating_add(1);
    }

    /// Returns the next update, without waiting.
    ///
    /// It fails only if a path that was passed to [`new`](Self::new) has never been readable. A
    /// problem with a file in a directory, or with a path that was read before, is a [`Notice`].
    pub fn poll(&mut self) -> Result<Update<'_>, Error> {
        self.poll_up_to(EVENTS_PER_TURN)
    }

    fn poll_up_to(&mut self, most_events: usize) -> Result<Update<'_>, Error> {
        let _handler = SigbusHandler::hold();
        loop {
            match self.pending.pop_front() {
                Some(PendingUpdate::Notice(notice)) => return Ok(Update::Notice(notice)),
                Some(PendingUpdate::Closed(ring)) => return Ok(Update::Closed(ring)),
                Some(PendingUpdate::Opened(id)) => match self.index_of(id) {
                    Some(index) => return Ok(Update::Opened(&self.rings[index])),
                    None => continue,
                },
                None => {}
            }
            match self.turn {
                None => self.start_round()?,
                Some(index) if index == self.rings.len() => {
                    self.turn = None;
                    return Ok(Update::RoundEnded(self.backoff.end_round()));
                }
                Some(index) => {
                    if self.take_turn(index, most_events) {
                        return Ok(Update::Rows(Delivery {
                            from: &mut self.rings[index],
                            batch: &self.batch,
                        }));
                    }
                }
            }
        }
    }

    /// Does what [`Delivery::commit`] does, for the ring with this id. It is for a caller that
    /// can't keep the [`Delivery`]. Call it once, before the next poll.
    pub fn commit(&mut self, id: u64, count: usize) {
        if let Some(index) = self.index_of(id) {
            self.rings[index].reader.commit(count);
        }
    }

    /// Does what [`Delivery::resume`] does, for the ring with this id. Call it between rounds.
    #[doc(hidden)]
    pub fn resume(&mut self, id: u64, bookmark: &[u64]) {
        if let Some(index) = self.index_of(id) {
            self.rings[index].reader.resume(bookmark);
        }
    }

    /// Sets whether the ring with this id is only watched, even if it has no other consumer. Call it between
    /// rounds.
    #[doc(hidden)]
    pub fn hold_back(&mut self, id: u64, is_held_back: bool) {
        if let Some(index) = self.index_of(id) {
            self.rings[index].reader.hold_back(is_held_back);
        }
    }

    /// Returns the open rings, in the order in which they were opened.
    pub fn rings(&self) -> &[Followed] {
        &self.rings
    }

    /// Returns the [kind of cause](crate::Cause::kind) for each file that is being skipped.
    pub fn skipped(&self) -> impl Iterator<Item = &'static str> {
        self.scanner.skipped()
    }

    /// Makes the next round scan for new rings, even if no scan is due. This is useful before a
    /// last drain.
    pub fn look_again(&mut self) {
        self.scanner.scan_soon();
    }

    /// Closes the ring with this id once it is drained, and reopens it when its write cursor moves.
    /// If the ring delivers another batch first, it stays open.
    ///
    /// Use this for idle files that pile up. A resting file needs no descriptor, and checking the
    /// resting files takes a bounded time however many there are.
    pub fn let_rest(&mut self, id: u64) {
        if let Some(index) = self.index_of(id) {
            let ring = &mut self.rings[index];
            ring.resting_mark = WriteMark::of(ring.ring());
            ring.close_reason.get_or_insert(Remark::Resting);
        }
    }

    fn index_of(&self, id: u64) -> Option<usize> {
        self.rings.binary_search_by_key(&id, Followed::id).ok()
    }

    fn start_round(&mut self) -> Result<(), Error> {
        let now = Instant::now();
        self.turn = Some(0);
        self.is_idle_check_due = now >= self.idle_check_at;
        if self.is_idle_check_due {
            self.idle_check_at = now + IDLE_CHECK_INTERVAL;
        }
        for file in self.resting.take_changed(now) {
            self.scanner.forget_if_finished(file);
        }
        for found in self.scanner.scan(now, self.rings.len())? {
            match found {
                Found::Notice(notice) => self.pending.push_back(PendingUpdate::Notice(notice)),
                Found::Ring(file, reader) => self.add_ring(file, *reader),
            }
        }
        Ok(())
    }

    fn add_ring(&mut self, file: FileId, reader: Reader) {
        let path = reader.ring().path().as_os_str();
        let predecessor =
            self.rings.iter().rfind(|old| old.ring().path().as_os_str() == path).map(Followed::id);
        let ring = Followed {
            id: self.next_id,
            file,
            reader,
            predecessor,
            close_reason: None,
            resting_mark: None,
            last_remark: None,
        };
        self.next_id += 1;
        self.pending.push_back(PendingUpdate::Opened(ring.id));
        if let Some(remark) = ring.reader.why_watching() {
            self.pending.push_back(ring.notice(remark));
        }
        if !self.has_warned_of_disk
            && is_disk_backed(&ring.ring().file)
            && !ring.ring().writer_state().is_ok_and(|state| state.is_gone())
        {
            self.has_warned_of_disk = true;
            self.pending.push_back(ring.notice(Remark::DiskBacked));
        }
        self.rings.push(ring);
    }

    /// Polls one ring into `self.batch`, and returns whether there is a batch to deliver.
    fn take_turn(&mut self, index: usize, most_events: usize) -> bool {
        self.turn = Some(index + 1);
        let ring = &mut self.rings[index];
        if let Some(predecessor) = ring.predecessor {
            if self.backoff.was_active(predecessor) {
                return false;
            }
            ring.predecessor = None;
        }
        // A full ring whose writer keeps dropping events has a gap in every poll, and is never idle.
        if self.is_idle_check_due && ring.ring().identity().is_some() && ring.reader.try_take_over()
        {
            self.pending.push_back(ring.notice(Remark::TookOver));
        }
        if ring.reader.poll(most_events, &mut self.batch).is_err() {
            self.close(index, None);
            return false;
        }
        if let Some(remark) = self.batch.take_remark()
            && ring.should_report(&remark)
        {
            self.pending.push_back(ring.notice(remark));
        }
        if !self.batch.is_empty() {
            if matches!(ring.close_reason, Some(Remark::Resting)) {
                ring.close_reason = None;
            }
            let events = self.batch.events().len();
            // A lane is smaller than its ring, and so fills sooner.
            let most = if ring.reader.has_lanes() { USUAL_LANE_ROWS } else { u64::MAX };
            self.backoff.record(ring.id, events, most_events, ring.ring().capacity().min(most));
            return true;
        }
        if let Some(reason) = ring.close_reason.take() {
            self.close(index, Some(reason));
        } else if self.is_idle_check_due {
            self.check_idle_ring(index);
        }
        false
    }

    /// Takes over from a consumer that has left, and checks whether the ring has ended.
    ///
    /// A ring that has ended is not closed here. It is polled again first, so that the events
    /// written just before its end are not missed.
    fn check_idle_ring(&mut self, index: usize) {
        let ring = &mut self.rings[index];
        if ring.reader.try_take_over() {
            self.pending.push_back(ring.notice(Remark::TookOver));
        }
        // A live writer's ring stays open even if its file was removed, or its events would be
        // lost for good. Testing only the lock is enough for that, and keeps idle rings cheap.
        if ring.ring().identity().is_some()
            && Lock::Writer.is_held(&ring.ring().file).unwrap_or(false)
        {
            return;
        }
        ring.close_reason = match ring.ring().writer_state() {
            Ok(state) if state.is_gone() => Some(Remark::WriterGone(state)),
            _ if self.scanner.is_removed(ring.file) => Some(Remark::Removed),
            _ => None,
        };
    }

    /// Stops following a ring. `reason` is `None` if a poll failed because the file has changed.
    fn close(&mut self, index: usize, reason: Option<Remark>) {
        let ring = self.rings.remove(index);
        self.turn = Some(index);
        match reason {
            Some(remark) => {
                self.scanner.mark_finished(ring.file, ring.ring());
                if remark == Remark::Resting {
                    self.resting.add(ring.file, ring.ring().path(), ring.resting_mark);
                }
                self.pending.push_back(ring.notice(remark));
            }
            None => {
                self.scanner.forget(ring.file);
                self.pending.push_back(ring.notice(Remark::Remade));
            }
        }
        self.pending.push_back(PendingUpdate::Closed(Box::new(ring)));
    }
}
