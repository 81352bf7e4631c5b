//! Which rows to show.

use globset::{Glob, GlobMatcher};
use ringtap_reader::{Category, Name};

/// Selects the rows that match one of the categories and one of the names. An empty list matches
/// every row.
#[derive(clap::Args, Clone, Default)]
pub struct Filter {
    /// Only this category, such as TRANSFER; repeat it or use commas for several
    #[arg(long = "category", value_name = "CATEGORY", value_delimiter = ',')]
    categories: Vec<Category>,

    /// Only events whose name matches, such as 'agent_*_bytes'; repeat it for several
    #[arg(long = "event", value_name = "GLOB", value_parser = parse_glob)]
    events: Vec<GlobMatcher>,
}

fn parse_glob(pattern: &str) -> Result<GlobMatcher, globset::Error> {
    Ok(Glob::new(pattern)?.compile_matcher())
}

impl Filter {
    /// Returns `true` if rows with this category and name are shown.
    pub fn allows(&self, category: Category, name: &Name) -> bool {
        (self.categories.is_empty() || self.categories.contains(&category))
            && (self.events.is_empty()
                || self.events.iter().any(|glob| glob.is_match(&*name.to_text())))
    }
}
