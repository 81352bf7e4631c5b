//! The names of a kernel's rows. Each is a *stem*, which stands for the kernel's id, and a suffix.

use std::collections::HashSet;

use crate::Name;
use crate::shorten::shortened;

/// The longest stem that fits in a name together with the longest suffix, `.alloc_bytes`.
const MAX_STEM_LEN: usize = 19;

#[derive(Debug)]
pub(super) struct RowNames {
    pub(super) started: Name,
    pub(super) time: Name,
    pub(super) failed: Name,
    pub(super) allocated: Name,
    pub(super) freed: Name,
    pub(super) message: Name,
}

impl RowNames {
    pub(super) fn new(stem: &str) -> Option<Self> {
        let name = |suffix| Name::new(&format!("{stem}.{suffix}")).ok();
        Some(Self {
            started: name("started")?,
            time: name("time_ns")?,
            failed: name("failed")?,
            allocated: name("alloc_bytes")?,
            freed: name("free_bytes")?,
            message: name("msg_bytes")?,
        })
    }
}

/// The stems that one ring's kernels already use.
#[derive(Debug, Default)]
pub(super) struct Stems(HashSet<String>);

impl Stems {
    /// Returns an unused stem for `id`, and marks it as used. The stem is the id itself if that
    /// fits. Otherwise it is the start of the id and a hash, which is the same in every process
    /// unless it collides with another stem.
    pub(super) fn for_id(&mut self, id: &str) -> String {
        let mut stem = id.to_owned();
        for salt in 0.. {
            let fits = (1..=MAX_STEM_LEN).contains(&stem.len()) && !stem.contains('\0');
            if fits && self.0.insert(stem.clone()) {
                break;
            }
            stem = shortened(id, MAX_STEM_LEN, salt);
        }
        stem
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_that_is_anothers_short_form_still_gets_its_own() {
        let mut stems = Stems::default();
        let short = stems.for_id("_ZN7cutlass6KernelI4GemmEEvv");
        assert_eq!(short, Stems::default().for_id("_ZN7cutlass6KernelI4GemmEEvv"));
        let others = [&short, "", "a\0b", "éééééééééééé"].map(|id| stems.for_id(id));
        assert!(others.iter().all(|stem| *stem != short && RowNames::new(stem).is_some()));
    }
}
