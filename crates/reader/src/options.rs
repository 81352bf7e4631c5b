use ringtap_core::Layout;

/// Options for opening a ring. By default, any known layout is accepted and a truncated file is
/// refused.
#[derive(Debug, Clone, Copy, Default)]
#[must_use]
pub struct ReadOptions {
    pub(crate) expect_version: Option<u32>,
    pub(crate) layout: Option<Layout>,
    pub(crate) salvage: bool,
}

impl ReadOptions {
    /// Creates the default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the version that a ring's header must have. With `None`, any known version is accepted.
    pub fn expect_version(self, version: Option<u32>) -> Self {
        Self { expect_version: version, ..self }
    }

    /// Forces a slot layout, for a padded or truncated copy whose layout can't be detected.
    pub fn layout(self, layout: Option<Layout>) -> Self {
        Self { layout, ..self }
    }

    /// Sets whether to open a truncated or damaged copy, and read the events that are intact.
    /// A [`Reader`](crate::Reader) or a [`Follower`](crate::Follower) ignores this option.
    pub fn salvage(self, salvage: bool) -> Self {
        Self { salvage, ..self }
    }
}
