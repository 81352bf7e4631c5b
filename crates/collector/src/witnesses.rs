//! Notes in each ring when its writer was last seen alive, and how its process ended.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringtap_reader::{Ring, Witness, WriterState};

const INTERVAL: Duration = Duration::from_millis(200);

pub struct Witnesses {
    /// The key is the follower's id for a ring that may still have something to note.
    by_ring: BTreeMap<u64, Witnessed>,
    due_at: Instant,
}

struct Witnessed(Arc<Ring>, Witness);

impl Witnessed {
    /// Returns whether to look again. A ring that can't be read is given up, and the follower reports it.
    fn observe(&self) -> bool {
        self.1.observe(&self.0).unwrap_or(false)
    }
}

impl Witnesses {
    pub fn new() -> Self {
        Self { by_ring: BTreeMap::new(), due_at: Instant::now() }
    }

    /// Starts to watch a ring whose writer is alive. A ring that is already dead stays as it is,
    /// because the time at which it was found says nothing about its end.
    pub fn open(&mut self, id: u64, ring: &Arc<Ring>) {
        if matches!(ring.writer_state(), Ok(WriterState::Alive))
            && let Some(witnessed) = Witness::new(ring).map(|it| Witnessed(ring.clone(), it))
            && witnessed.observe()
        {
            self.by_ring.insert(id, witnessed);
        }
    }

    pub fn observe_if_due(&mut self) {
        if Instant::now() >= self.due_at {
            let watched = self.by_ring.len();
            self.by_ring.retain(|_, it| it.observe());
            // A second look shows that the others outlived a writer that the first look found gone.
            if self.by_ring.len() < watched {
                self.by_ring.retain(|_, it| it.observe());
            }
            self.due_at = Instant::now() + INTERVAL;
        }
    }

    pub fn close(&mut self, id: u64) {
        if let Some(witnessed) = self.by_ring.remove(&id) {
            witnessed.observe();
        }
        self.due_at = Instant::now();
    }
}
