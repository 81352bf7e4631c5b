//! Removes a host's oldest files, to keep within `max_size` and `max_age`.

use std::collections::{HashMap, VecDeque};
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use ringtap_recording::layout::{self, DataFile, REMOVED_FILE};
use ringtap_recording::{Error, Recording, Table, TableReader, Timestamp};

use super::clock::nanoseconds;
use super::store::{HostLock, Store, save_json, unless_gone};

/// A directory's modification time is coarse, so one this recent may miss a change.
const SETTLED_AFTER: Duration = Duration::from_secs(2);

/// Remembers the size of each day's directory, so that months of files need not be measured again.
#[derive(Default)]
pub(super) struct Retention {
    sizes: HashMap<PathBuf, (SystemTime, u64)>,
}

/// One table's files, from the oldest on. A day is listed only when its turn comes.
struct Queue {
    days: VecDeque<DataFile>,
    files: VecDeque<DataFile>,
    oldest: Option<OldFile>,
}

struct OldFile {
    path: PathBuf,
    size: u64,
    /// The time of its newest row.
    end_unix_ns: u64,
}

/// All the tables of detail, or all the others.
#[derive(Default)]
struct Tier {
    queues: Vec<Queue>,
    size: u64,
}

impl Retention {
    pub(super) fn apply(
        &mut self,
        store: &Store,
        _: &HostLock,
        now: Timestamp,
    ) -> Result<(), Error> {
        let config = &store.config;
        if config.max_size.is_none() && config.max_age.is_none() {
            return Ok(());
        }
        let (mut detail, mut figures) = self.survey(store)?;
        let budget = config.tables_size().unwrap_or(u64::MAX);
        let cutoff = |age| now.unix_ns().saturating_sub(Option::map_or(age, u64::MAX, nanoseconds));
        let before = Recording::of_host(&config.directory, &store.host).removed(&store.host);
        let mut removed = before;
        let mut doomed = Vec::new();
        loop {
            let is_over = detail.size + figures.size > budget;
            // Figures would otherwise fill the whole budget in time, and leave no room for any detail.
            let figures_must_go = |end| {
                let crowds_out =
                    figures.size > budget / 4 * 3 && end <= removed.detail_until_unix_ns;
                end < cutoff(config.figures_age()) || (is_over && (crowds_out || detail.size == 0))
            };
            let (tier, until) = if figures.oldest_end().is_some_and(figures_must_go) {
                (&mut figures, &mut removed.figures_until_unix_ns)
            } else if detail.oldest_end().is_some_and(|end| is_over || end < cutoff(config.max_age))
            {
                (&mut detail, &mut removed.detail_until_unix_ns)
            } else {
                break;
            };
            let Some(file) = tier.take_oldest()? else { break };
            *until = file.end_unix_ns.max(*until);
            doomed.push(file.path);
        }
        // Readers must learn of a removal first. But if the disk is full, only the removal makes room.
        let note = || save_json(&store.directory.join(REMOVED_FILE), &removed);
        let is_noted = removed == before || note().is_ok();
        for path in doomed {
            unless_gone(fs::remove_file(&path), &path)?;
            // This fails unless it was its day's last file.
            let _ = path.parent().map(fs::remove_dir);
        }
        if is_noted { Ok(()) } else { note() }
    }

    fn survey(&mut self, store: &Store) -> Result<(Tier, Tier), Error> {
        let (mut detail, mut figures) = (Tier::default(), Tier::default());
        let mut known = std::mem::take(&mut self.sizes);
        for &table in Table::ALL {
            let tier = if table.is_detail() { &mut detail } else { &mut figures };
            let days = layout::days(&store.config.directory, table, &store.host)?;
            for day in days.iter().filter(|_| store.config.max_size.is_some()) {
                let changed = day.path.metadata().and_then(|it| it.modified());
                let changed = changed.map_err(Error::at(&day.path))?;
                let size = match known.remove(&day.path) {
                    Some((measured, size)) if measured == changed => size,
                    _ => layout::files_of(day)?.iter().map(size_of_file).sum(),
                };
                if changed.elapsed().is_ok_and(|age| age > SETTLED_AFTER) {
                    self.sizes.insert(day.path.clone(), (changed, size));
                }
                tier.size += size;
            }
            let mut queue = Queue { days: days.into(), files: VecDeque::new(), oldest: None };
            queue.advance()?;
            tier.queues.push(queue);
        }
        Ok((detail, figures))
    }
}

fn size_of_file(file: &DataFile) -> u64 {
    file.path.metadata().map_or(0, |metadata| metadata.len())
}

impl Queue {
    /// Returns the oldest file, and finds the next one.
    fn advance(&mut self) -> Result<Option<OldFile>, Error> {
        while self.files.is_empty()
            && let Some(day) = self.days.pop_front()
        {
            self.files = layout::files_of(&day)?.into();
        }
        let next = self.files.pop_front().map(|file| {
            // The name of a file that could grow gives only a limit.
            let times = TableReader::open(&file.path).ok().and_then(|reader| reader.window());
            let end_unix_ns =
                times.unwrap_or(file.window).until_unix_ns.min(file.window.until_unix_ns);
            OldFile { size: size_of_file(&file), path: file.path, end_unix_ns }
        });
        Ok(std::mem::replace(&mut self.oldest, next))
    }

    fn oldest_end(&self) -> Option<u64> {
        self.oldest.as_ref().map(|file| file.end_unix_ns)
    }
}

impl Tier {
    fn oldest_end(&self) -> Option<u64> {
        self.queues.iter().filter_map(Queue::oldest_end).min()
    }

    fn take_oldest(&mut self) -> Result<Option<OldFile>, Error> {
        let end = self.oldest_end();
        let queue = self.queues.iter_mut().find(|queue| queue.oldest_end() == end);
        let file = queue.map(Queue::advance).transpose()?.flatten();
        self.size = self.size.saturating_sub(file.as_ref().map_or(0, |file| file.size));
        Ok(file)
    }
}
