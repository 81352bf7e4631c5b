use ringtap_core::Layout;

/// How to judge a file. By default any known layout is taken, and a cut file is refused.
#[derive(Debug, Clone, Copy, Default)]
#[must_use]
pub struct ReadOptions {
    pub(crate) expect_version: Option<u32>,
    pub(crate) layout: Option<Layout>,
    pub(crate) salvage: bool,
}

impl ReadOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Refuses a ring with any other version in its header.
    pub fn expect_version(self, version: Option<u32>) -> Self {
        Self { expect_version: version, ..self }
    }

    /// Settles which layout a padded or cut copy has, where its content can't.
    pub fn layout(self, layout: Option<Layout>) -> Self {
        Self { layout, ..self }
    }

    /// Opens a cut or damaged copy for the whole events that are in it. Live reading ignores this.
    pub fn salvage(self, salvage: bool) -> Self {
        Self { salvage, ..self }
    }
}
