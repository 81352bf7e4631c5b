//! Which rows to show.

use globset::{Glob, GlobMatcher};
use ringtap_reader::{Category, Name};

use crate::help;

/// Selects the rows that match one of the categories and one of the names. An empty list matches
/// every row.
#[derive(clap::Args, Clone, Default)]
pub struct Filter {
    /// Show only this category, such as TRANSFER. For several, repeat the flag or use commas
    #[arg(long = "category", value_name = "CATEGORY", value_delimiter = ',', help_heading = help::FILTERS)]
    categories: Vec<Category>,

    /// Show only events whose name matches, such as '*_bytes'. For several patterns, repeat the
    /// flag
    #[arg(long = "event", value_name = "GLOB", value_parser = parse_glob, help_heading = help::FILTERS)]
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
