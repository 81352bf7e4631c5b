//! A process's place in its job: its rank, its run and its parent.

use std::str::FromStr;

/// Where a ring's process belongs. A text is empty, and a number is `None`, if it is not known.
///
/// A *rank* is one worker process of a distributed job. A *run* is one launch of a job.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Role {
    /// The process's rank in its job.
    pub rank: Option<u32>,
    /// The rank that started this process to help it, as it does a DataLoader worker. Such a child has
    /// no [`rank`](Self::rank) of its own.
    pub child_of_rank: Option<u32>,
    /// The process's rank among those of its host.
    pub local_rank: Option<u32>,
    /// The number of ranks in the job.
    pub world_size: Option<u32>,
    /// The job's name or id.
    pub job: String,
    /// The id of the run.
    pub run: String,
    /// How many times the run had restarted its ranks when this process began.
    pub attempt: u32,
    /// The id of the process's parent.
    pub parent_pid: Option<u32>,
    /// When the process started, in clock ticks since the host booted. With the process id, it tells
    /// this process from any other of its namespace.
    pub start_ticks: Option<u64>,
    /// The inode number of the namespace that numbers the process.
    pub pid_namespace: Option<u64>,
    /// The ids of the `ringtap run` commands that the process descends from, separated by commas.
    pub launchers: String,
}

impl Role {
    /// Returns `rank 3` or `child of rank 3`, or `None` if the process belongs to no rank.
    pub fn rank_name(&self) -> Option<String> {
        let child = || Some(format!("child of rank {}", self.child_of_rank?));
        self.rank.map(|rank| format!("rank {rank}")).or_else(child)
    }

    /// Returns a key that puts the ranks in numeric order, then their children, and then the rest.
    pub fn rank_order(&self) -> (bool, bool, Option<u32>) {
        let rank = self.rank.or(self.child_of_rank);
        (rank.is_none(), self.rank.is_none(), rank)
    }

    /// Returns the attempt, or `None` if the run is not known, as in a file of the first release.
    pub fn known_attempt(&self) -> Option<u32> {
        (!self.run.is_empty()).then_some(self.attempt)
    }

    /// Returns the keys and values that stand for the known fields in a file.
    pub(crate) fn to_pairs(&self) -> Vec<(&'static str, String)> {
        fn text(number: Option<impl ToString>) -> String {
            number.map(|number| number.to_string()).unwrap_or_default()
        }
        let pairs = [
            ("rank", text(self.rank)),
            ("child_of_rank", text(self.child_of_rank)),
            ("local_rank", text(self.local_rank)),
            ("world_size", text(self.world_size)),
            ("job", self.job.clone()),
            ("run", self.run.clone()),
            ("attempt", text(Some(self.attempt).filter(|&attempt| attempt > 0))),
            ("parent_pid", text(self.parent_pid)),
            ("start_ticks", text(self.start_ticks)),
            ("pid_namespace", text(self.pid_namespace)),
            ("launchers", self.launchers.clone()),
        ];
        pairs.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    }

    /// Reads what [`to_pairs`](Self::to_pairs) returned. Unknown keys are skipped.
    pub(crate) fn from_pairs(pairs: &[(String, String)]) -> Self {
        fn number<T: FromStr>(text: String) -> Option<T> {
            text.parse().ok()
        }
        let get = |wanted: &str| {
            let pair = pairs.iter().find(|(key, _)| key == wanted);
            pair.map(|(_, value)| value.clone()).unwrap_or_default()
        };
        Self {
            rank: number(get("rank")),
            child_of_rank: number(get("child_of_rank")),
            local_rank: number(get("local_rank")),
            world_size: number(get("world_size")),
            job: get("job"),
            run: get("run"),
            attempt: number(get("attempt")).unwrap_or(0),
            parent_pid: number(get("parent_pid")),
            start_ticks: number(get("start_ticks")),
            pid_namespace: number(get("pid_namespace")),
            launchers: get("launchers"),
        }
    }
}
