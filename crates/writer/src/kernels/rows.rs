//! The names of a kernel's rows.

use std::collections::HashSet;

use crate::Name;
use crate::shorten::shortened;

/// What is left of a name beside its longest ending, `.alloc_bytes`.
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
        let name = |ending| Name::new(&format!("{stem}.{ending}")).ok();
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

/// The stems that one ring has given out.
#[derive(Debug, Default)]
pub(super) struct Stems(HashSet<String>);

impl Stems {
    /// The id itself if it fits. Otherwise its start and a hash, which is the same in every
    /// process unless it collides.
    pub(super) fn for_id(&mut self, id: &str) -> String {
        let mut stem = id.to_owned();
        for salt in 0.. {
            if (1..=MAX_STEM_LEN).contains(&stem.len())
                && !stem.contains('\0')
                && self.0.insert(stem.clone())
            {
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
