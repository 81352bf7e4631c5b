//! What the variables of torchrun, Open MPI, MPICH and Slurm say about a process.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use ringtap_model::text;

/// A longer value is cut, so that the ring's description stays small.
const MAX_VALUE_LEN: usize = 256;
/// Slurm's step ids from this one on stand for a batch script, an interactive shell and the like.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

/// The variables in which one launcher gives a process its rank.
struct Launcher {
    rank: &'static str,
    local_rank: &'static [&'static str],
    world_size: &'static [&'static str],
}

/// A launcher that is usually started by another comes before that other one.
const LAUNCHERS: [Launcher; 4] = [
    Launcher { rank: "RANK", local_rank: &["LOCAL_RANK"], world_size: &["WORLD_SIZE"] },
    Launcher {
        rank: "OMPI_COMM_WORLD_RANK",
        local_rank: &["OMPI_COMM_WORLD_LOCAL_RANK"],
        world_size: &["OMPI_COMM_WORLD_SIZE"],
    },
    Launcher {
        rank: "PMI_RANK",
        local_rank: &["MPI_LOCALRANKID", "SLURM_LOCALID"],
        world_size: &["PMI_SIZE"],
    },
    Launcher {
        rank: "SLURM_PROCID",
        local_rank: &["SLURM_LOCALID"],
        world_size: &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"],
    },
];
const MPI_JOB: [&str; 4] =
    ["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PMI_JOBID", "PMI_KVSNAME"];

/// A rank that a launcher has given to a process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct GivenRank {
    variable: &'static str,
    pub(super) rank: u32,
    pub(super) local_rank: Option<u32>,
    pub(super) world_size: Option<u32>,
}

/// One process's environment.
pub(super) enum Variables {
    /// This process's, as it is now.
    Own,
    /// Entries of the form `NAME=VALUE`, each followed by a NUL.
    Listed(Vec<u8>),
}

impl Variables {
    /// Returns the environment that a process started with. It is empty if it can't be read.
    pub(super) fn initial_of(pid: u32) -> Self {
        Self::Listed(std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default())
    }

    /// Returns a variable's value, or `None` if it is missing or empty.
    pub(super) fn get(&self, name: &str) -> Option<String> {
        let bytes = match self {
            Self::Own => std::env::var_os(name).map(OsString::into_vec)?,
            Self::Listed(entries) => {
                let mut entries = entries.split(|&byte| byte == 0);
                entries.find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?.into()
            }
        };
        let value = text::decode(&bytes);
        Some(value[..value.floor_char_boundary(MAX_VALUE_LEN)].to_owned())
            .filter(|it| !it.is_empty())
    }

    fn number(&self, names: &[&str]) -> Option<u32> {
        names.iter().find_map(|name| self.get(name)?.trim().parse().ok())
    }

    pub(super) fn rank(&self) -> Option<GivenRank> {
        let mut launchers =
            LAUNCHERS.iter().filter(|it| it.rank != "SLURM_PROCID" || !self.is_slurm_script());
        launchers.find_map(|launcher| {
            let rank = self.number(&[launcher.rank])?;
            Some(GivenRank {
                variable: launcher.rank,
                rank,
                local_rank: self.number(launcher.local_rank),
                world_size: self.number(launcher.world_size).filter(|&size| size > rank),
            })
        })
    }

    /// Slurm gives a batch script, and `salloc`'s shell, the variables of the first task, though
    /// neither is one.
    fn is_slurm_script(&self) -> bool {
        match self.number(&["SLURM_STEP_ID"]) {
            Some(step) => step >= FIRST_SPECIAL_STEP,
            None => self.get("ENVIRONMENT").is_some_and(|it| it == "BATCH"),
        }
    }

    /// Returns the rank that `RINGTAP_LABELS` gives.
    pub(super) fn rank_label(&self) -> Option<u32> {
        let labels = self.get("RINGTAP_LABELS")?;
        let mut pairs = labels.split(',').filter_map(|pair| pair.split_once('='));
        pairs.rfind(|(key, _)| key.trim() == "rank")?.1.trim().parse().ok()
    }

    pub(super) fn job(&self) -> Option<String> {
        let of_torchrun = || self.get("TORCHELASTIC_RUN_ID").filter(|id| id != "none");
        self.get("SLURM_JOB_ID").or_else(of_torchrun).or_else(|| self.mpi_job())
    }

    fn mpi_job(&self) -> Option<String> {
        MPI_JOB.iter().find_map(|name| self.get(name))
    }

    /// Returns an id of the launch that is the same on every host, if the launcher has one.
    pub(super) fn run(&self) -> Option<String> {
        self.chosen_run().or_else(|| self.mpi_job()).or_else(|| self.slurm_run())
    }

    pub(super) fn chosen_run(&self) -> Option<String> {
        self.get("RINGTAP_RUN")
    }

    fn slurm_run(&self) -> Option<String> {
        // A step of one task is often an interactive shell, in which each command is a new run.
        self.number(LAUNCHERS[3].world_size).filter(|&tasks| tasks > 1)?;
        let step = self.number(&["SLURM_STEP_ID"]).filter(|&step| step < FIRST_SPECIAL_STEP)?;
        let run = format!("{}.{step}", self.get("SLURM_JOB_ID")?);
        // A requeued job keeps its id, while torchrun counts its attempts from 0 again.
        match self.number(&["SLURM_RESTART_COUNT"]).filter(|_| self.torchrun_attempt().is_some()) {
            Some(requeues @ 1..) => Some(format!("{run}-{requeues}")),
            _ => Some(run),
        }
    }

    pub(super) fn torchrun_attempt(&self) -> Option<u32> {
        self.number(&["TORCHELASTIC_RESTART_COUNT"])
    }

    pub(super) fn attempt(&self) -> u32 {
        self.torchrun_attempt().or_else(|| self.number(&["SLURM_RESTART_COUNT"])).unwrap_or(0)
    }
}
