//! Notes in each ring when its writer was last seen alive, and how its process ended.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ringtap_reader::{Followed, Witness, WriterState};

const INTERVAL: Duration = Duration::from_millis(200);

pub struct Witnesses {
    /// The key is the [`Followed::id`] of a ring that may still have something to note.
    by_ring: HashMap<u64, Witness>,
    due_at: Instant,
}

impl Witnesses {
    pub fn new() -> Self {
        Self { by_ring: HashMap::new(), due_at: Instant::now() }
    }

    /// Starts to watch a ring whose writer is alive. A ring that is already dead stays as it is,
    /// because the time at which it was found says nothing about its end.
    pub fn open(&mut self, followed: &Followed) {
        let ring = followed.ring();
        if matches!(ring.writer_state(), Ok(WriterState::Alive))
            && let Some(witness) = Witness::new(ring)
        {
            self.by_ring.insert(followed.id(), witness);
            self.observe(followed);
        }
    }

    pub fn observe_if_due(&mut self, rings: &[Followed]) {
        if Instant::now() >= self.due_at {
            let watched = self.by_ring.len();
            rings.iter().for_each(|followed| self.observe(followed));
            // A second look shows that the others outlived a writer that the first look found gone.
            if self.by_ring.len() < watched {
                rings.iter().for_each(|followed| self.observe(followed));
            }
            self.due_at = Instant::now() + INTERVAL;
        }
    }

    pub fn close(&mut self, followed: &Followed) {
        self.observe(followed);
        self.by_ring.remove(&followed.id());
        self.due_at = Instant::now();
    }

    /// A ring that can't be read is given up, and the follower reports it.
    fn observe(&mut self, followed: &Followed) {
        if let Some(witness) = self.by_ring.get(&followed.id())
            && !witness.observe(followed.ring()).unwrap_or(false)
        {
            self.by_ring.remove(&followed.id());
        }
    }
}
