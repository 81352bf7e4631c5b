//! Following paths and directories for as long as one likes, with nothing to restart.

mod finder;
mod pace;
mod resting;
mod run;
mod target;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ringtap_core::directory::is_disk_backed;
use ringtap_core::lock::Lock;
use ringtap_model::identity::FileId;

use self::finder::{Finder, Found};
use self::pace::Pace;
use self::resting::Resting;
pub use self::run::{Sink, Until};
use crate::{Access, Batch, Error, Notice, ReadOptions, Reader, Remark, Ring, SigbusHandler};

/// The most events that one ring gives before the others have their turn.
const TURN: usize = 4096;
/// How often an idle ring's writer and consumer are asked after.
const UPKEEP: Duration = Duration::from_millis(500);

/// Streams rings and directories of rings, as they come, go and restart.
///
/// ```no_run
/// use ringtap_reader::{Access, Follower, ReadOptions, Update};
///
/// let mut follower = Follower::new(["/dev/shm/job7".into()], &ReadOptions::new(), Access::Consume);
/// loop {
///     match follower.poll()? {
///         Update::Rows(rows) => {
///             println!("{:?}", rows.batch().events());
///             rows.commit_all();
///         }
///         Update::Notice(notice) => eprintln!("{notice}"),
///         Update::RoundEnded(pause) => std::thread::sleep(pause),
///         _ => {}
///     }
/// }
/// # Ok::<(), ringtap_reader::Error>(())
/// ```
#[derive(Debug)]
pub struct Follower {
    finder: Finder,
    rings: Vec<Followed>,
    resting: Resting,
    /// The index of the ring whose turn it is, or nothing between rounds.
    turn: Option<usize>,
    news: VecDeque<News>,
    batch: Batch,
    pace: Pace,
    next_id: u64,
    upkeep_at: Instant,
    upkeep_now: bool,
    warned_of_disk: bool,
}

#[derive(Debug)]
enum News {
    Notice(Notice),
    Opened(u64),
    Closed(Box<Followed>),
}

/// What a [`Follower`] has next.
#[derive(Debug)]
#[non_exhaustive]
pub enum Update<'a> {
    /// Events or a gap. Unless they are committed, they come again.
    Rows(Delivery<'a>),
    /// A ring is now followed.
    Opened(&'a Followed),
    /// A ring has been drained, or has changed past reading, and is let go.
    Closed(Box<Followed>),
    /// Something to tell a person.
    Notice(Notice),
    /// Every ring has had its turn. Pause this long; it is zero while any has more to give.
    RoundEnded(Duration),
}

/// A ring that a [`Follower`] has open.
#[derive(Debug)]
pub struct Followed {
    id: u64,
    file: FileId,
    reader: Reader,
    /// The ring that had this path before, which must be drained first.
    after: Option<u64>,
    /// Why it is to be let go, if its next poll is empty too.
    ending: Option<Remark>,
    /// Its `write_pos` from before the poll that is to be its last.
    resting_at: Option<u64>,
    /// The last remark and when it was made, so that one that repeats is not a flood.
    remarked: Option<(std::mem::Discriminant<Remark>, Instant)>,
}

impl Followed {
    /// Differs for each ring that this follower opens.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The ring. Its path is the one that it had when it was opened.
    pub fn ring(&self) -> &Ring {
        self.reader.ring()
    }

    /// Its reader, which says whether it consumes.
    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    fn notice(&self, remark: Remark) -> News {
        News::Notice(Notice::Remark(self.ring().path().into(), remark))
    }

    fn is_worth_saying(&mut self, remark: &Remark) -> bool {
        let kind = std::mem::discriminant(remark);
        let repeats = *remark != Remark::Restarted
            && self
                .remarked
                .is_some_and(|(last, at)| last == kind && at.elapsed() < Duration::from_secs(10));
        if !repeats {
            self.remarked = Some((kind, Instant::now()));
        }
        !repeats
    }
}

/// One ring's batch, waiting to be handed on.
#[derive(Debug)]
pub struct Delivery<'a> {
    from: &'a mut Followed,
    batch: &'a Batch,
}

impl<'a> Delivery<'a> {
    /// The ring that it is from.
    pub fn from(&self) -> &Followed {
        self.from
    }

    /// The gap and the events.
    pub fn batch(&self) -> &'a Batch {
        self.batch
    }

    /// Says that the gap and the first `count` events have been handed on.
    pub fn commit(self, count: usize) {
        self.from.reader.commit(count);
    }

    /// Says that all of it has been handed on.
    pub fn commit_all(self) {
        self.commit(usize::MAX);
    }
}

impl Follower {
    /// Follows each path, be it a ring, a directory, or not there yet.
    pub fn new(
        paths: impl IntoIterator<Item = PathBuf>,
        options: &ReadOptions,
        access: Access,
    ) -> Self {
        Self {
            finder: Finder::new(paths, options, access),
            rings: Vec::new(),
            resting: Resting::new(),
            turn: None,
            news: VecDeque::new(),
            batch: Batch::new(),
            pace: Pace::new(),
            next_id: 0,
            upkeep_at: Instant::now(),
            upkeep_now: false,
            warned_of_disk: false,
        }
    }

    /// The next update. It never waits.
    ///
    /// It fails only for a path that it was given and has never been able to read. Trouble with
    /// anything found in a directory, or with a ring that was once good, is a [`Notice`].
    pub fn poll(&mut self) -> Result<Update<'_>, Error> {
        let _handler = SigbusHandler::hold();
        loop {
            match self.news.pop_front() {
                Some(News::Notice(notice)) => return Ok(Update::Notice(notice)),
                Some(News::Closed(ring)) => return Ok(Update::Closed(ring)),
                Some(News::Opened(id)) => {
                    match self.rings.binary_search_by_key(&id, Followed::id) {
                        Ok(index) => return Ok(Update::Opened(&self.rings[index])),
                        Err(_) => continue,
                    }
                }
                None => {}
            }
            match self.turn {
                None => self.start_round()?,
                Some(index) if index == self.rings.len() => {
                    self.turn = None;
                    return Ok(Update::RoundEnded(self.pace.end_round()));
                }
                Some(index) => {
                    if self.take_turn(index) {
                        return Ok(Update::Rows(Delivery {
                            from: &mut self.rings[index],
                            batch: &self.batch,
                        }));
                    }
                }
            }
        }
    }

    /// As [`Delivery::commit`], for a caller that could not keep the delivery of the ring with
    /// this id. Call it once, before the next poll.
    pub fn commit(&mut self, id: u64, count: usize) {
        if let Ok(index) = self.rings.binary_search_by_key(&id, Followed::id) {
            self.rings[index].reader.commit(count);
        }
    }

    /// The rings that are open, oldest first.
    pub fn rings(&self) -> &[Followed] {
        &self.rings
    }

    /// For each file that is being skipped, the [kind](crate::Cause::kind) of the cause.
    pub fn skipped(&self) -> impl Iterator<Item = &'static str> {
        self.finder.skipped()
    }

    /// Has the next round look for new rings at once, as before a last drain.
    pub fn look_again(&mut self) {
        self.finder.look_again();
    }

    /// Lets a ring go once it is drained, and opens it anew when its cursor moves. Files that pile
    /// up then cost no descriptor, and between them a bounded time. Any new row cancels it.
    pub fn let_rest(&mut self, id: u64) {
        if let Ok(index) = self.rings.binary_search_by_key(&id, Followed::id) {
            let ring = &mut self.rings[index];
            ring.resting_at = resting::write_pos(&ring.ring().file);
            ring.ending.get_or_insert(Remark::Resting);
        }
    }

    fn start_round(&mut self) -> Result<(), Error> {
        let now = Instant::now();
        self.turn = Some(0);
        self.upkeep_now = now >= self.upkeep_at;
        if self.upkeep_now {
            self.upkeep_at = now + UPKEEP;
        }
        self.resting.wake(now).into_iter().for_each(|file| self.finder.wake(file));
        for found in self.finder.scan(now, self.rings.len())? {
            match found {
                Found::Notice(notice) => self.news.push_back(News::Notice(notice)),
                Found::Ring(file, reader) => self.admit(file, *reader),
            }
        }
        Ok(())
    }

    fn admit(&mut self, file: FileId, reader: Reader) {
        let path = reader.ring().path().as_os_str();
        let after =
            self.rings.iter().rfind(|old| old.ring().path().as_os_str() == path).map(Followed::id);
        let ring = Followed {
            id: self.next_id,
            file,
            reader,
            after,
            ending: None,
            resting_at: None,
            remarked: None,
        };
        self.next_id += 1;
        self.news.push_back(News::Opened(ring.id));
        self.news.extend(ring.reader.why_watching().map(|remark| ring.notice(remark)));
        if !self.warned_of_disk
            && is_disk_backed(&ring.ring().file)
            && !ring.ring().writer_state().is_ok_and(|state| state.is_gone())
        {
            self.warned_of_disk = true;
            self.news.push_back(ring.notice(Remark::DiskBacked));
        }
        self.rings.push(ring);
    }

    /// Polls one ring, and tells whether the batch is worth delivering.
    fn take_turn(&mut self, index: usize) -> bool {
        self.turn = Some(index + 1);
        if let Some(earlier) = self.rings[index].after {
            let is_draining = self.pace.was_active(earlier);
            self.rings[index].after = is_draining.then_some(earlier);
            if is_draining {
                return false;
            }
        }
        let ring = &mut self.rings[index];
        if ring.reader.poll(TURN, &mut self.batch).is_err() {
            self.close(index, None);
            return false;
        }
        if let Some(remark) = self.batch.take_remark().filter(|remark| ring.is_worth_saying(remark))
        {
            self.news.push_back(ring.notice(remark));
        }
        if !self.batch.is_empty() {
            ring.ending.take_if(|ending| *ending == Remark::Resting);
            self.pace.note(ring.id, self.batch.events().len(), TURN, ring.ring().capacity());
            return true;
        }
        if let Some(remark) = ring.ending.take() {
            self.close(index, Some(remark));
        } else if self.upkeep_now {
            self.keep_up(index);
        }
        false
    }

    /// An ending is seen before the last poll, so that nothing written in between is missed.
    fn keep_up(&mut self, index: usize) {
        let ring = &mut self.rings[index];
        if ring.reader.try_take_over() {
            self.news.push_back(ring.notice(Remark::TookOver));
        }
        // A live writer's events would be lost for good if nobody held on to its file. Its lock
        // alone says enough, and asking for no more keeps idle rings cheap.
        if ring.ring().identity().is_some()
            && Lock::Writer.is_held(&ring.ring().file).unwrap_or(false)
        {
            return;
        }
        ring.ending = match ring.ring().writer_state() {
            Ok(state) if state.is_gone() => Some(Remark::WriterGone(state)),
            _ => self.finder.has_left(ring.file).then_some(Remark::Removed),
        };
    }

    /// Lets a ring go: at its end, or with no remark because its file changed under it.
    fn close(&mut self, index: usize, end: Option<Remark>) {
        let ring = self.rings.remove(index);
        self.turn = Some(index);
        match end {
            Some(remark) => {
                self.finder.finish(ring.file, ring.ring());
                if remark == Remark::Resting {
                    self.resting.add(ring.file, ring.ring().path(), ring.resting_at);
                }
                self.news.push_back(ring.notice(remark));
            }
            None => {
                self.finder.forget(ring.file);
                self.news.push_back(ring.notice(Remark::Remade));
            }
        }
        self.news.push_back(News::Closed(Box::new(ring)));
    }
}
