//! A small file system of a test's own, which the test and its workloads can all reach.

use std::path::PathBuf;
use std::process::Command;

use crate::{Running, in_namespaces, in_shell};

/// A tmpfs that is mounted on `/dev/shm` in the namespace of a process that only waits.
pub struct Tmpfs(Running);

impl Tmpfs {
    /// Returns `None`, and says so, if this machine has no namespaces to offer.
    pub fn new(size: &str) -> Option<Self> {
        let script =
            format!(r#"mount -t tmpfs -o size={size} tmpfs /dev/shm && echo ok && exec "$@""#);
        let waiting = in_shell(&script, &Command::new("cat"));
        let holder = Running::start(&mut in_namespaces(&["--mount"], &waiting)?);
        holder.wait_for_stdout("ok\n");
        Some(Self(holder))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/root/dev/shm/{name}", self.0.id()).into()
    }

    pub fn used_bytes(&self) -> u64 {
        let space = rustix::fs::statvfs(self.path("")).unwrap();
        (space.f_blocks - space.f_bfree) * space.f_frsize
    }

    /// Takes every free page, as a workload's own files might.
    pub fn fill(&self) {
        let mut file = std::fs::File::create(self.path("tensors")).unwrap();
        let error = std::io::copy(&mut std::io::repeat(1), &mut file).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    }
}
