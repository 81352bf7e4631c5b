//! Other people's text as labels. Two different texts never become one.

/// Those that our own metrics have.
const TAKEN: [&str; 8] =
    ["ring", "hostname", "category", "event", "kernel", "state", "le", "quantile"];

/// `wanted`, or if that is taken, with the lowest number after `separator` that is not.
pub fn unique(wanted: String, separator: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2u64..).map(|number| format!("{wanted}{separator}{number}"));
    std::iter::once(wanted.clone()).chain(numbered).find(|text| !is_taken(text)).unwrap_or_default()
}

/// Adds a writer's labels, under names that Prometheus allows.
pub fn extend(labels: &mut Vec<(String, String)>, writers: &[(String, String)]) {
    let mut writers: Vec<_> =
        writers.iter().map(|(key, value)| (name_for(key), key, value)).collect();
    // A key that needs no change keeps its name.
    writers.sort_by_key(|(name, key, _)| (name != *key, *key));
    for (name, _, value) in writers {
        let name = unique(name, "_", |name| labels.iter().any(|(taken, _)| taken == name));
        labels.push((name, value.clone()));
    }
}

fn name_for(key: &str) -> String {
    let name = key.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
    let is_free =
        name.starts_with(|first: char| first.is_ascii_alphabetic()) && !TAKEN.contains(&&*name);
    if is_free { name } else { format!("label_{name}") }
}
