//! Turns text from ring files into labels. Two different texts never become the same label.

/// The label names that ringtap's own metrics use, or that Prometheus gives a meaning.
const RESERVED: [&str; 8] =
    ["ring", "hostname", "category", "event", "kernel", "state", "le", "quantile"];

/// Returns `wanted` if it is not taken. Otherwise appends `separator` and the lowest number, from 2
/// up, that makes it unique.
pub fn unique(wanted: String, separator: &str, is_taken: impl Fn(&str) -> bool) -> String {
    if !is_taken(&wanted) {
        return wanted;
    }
    let mut numbered = (2u64..).map(|number| format!("{wanted}{separator}{number}"));
    numbered.find(|text| !is_taken(text)).unwrap_or_default()
}

/// Adds a writer's labels to `labels`, under unique names that Prometheus allows.
pub fn extend(labels: &mut Vec<(String, String)>, writer_labels: &[(String, String)]) {
    let mut renamed: Vec<_> =
        writer_labels.iter().map(|(key, value)| (allowed_name(key), key, value)).collect();
    // Keys that need no change go first, so that they keep their names.
    renamed.sort_by_key(|(name, key, _)| (name != *key, *key));
    for (name, _, value) in renamed {
        let name = unique(name, "_", |name| labels.iter().any(|(taken, _)| taken == name));
        labels.push((name, value.clone()));
    }
}

/// Returns `labels` with any label called `reserved` renamed, for a metric that uses that name itself.
pub fn making_way_for(reserved: &str, labels: &[(String, String)]) -> Vec<(String, String)> {
    let is_taken = |name: &str| labels.iter().any(|(taken, _)| taken == name);
    let mut renamed = labels.to_vec();
    if let Some((name, _)) = renamed.iter_mut().find(|(name, _)| name == reserved) {
        *name = unique(format!("label_{reserved}"), "_", is_taken);
    }
    renamed
}

/// Returns `key` as a label name that Prometheus allows and that is not reserved.
fn allowed_name(key: &str) -> String {
    let name = key.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
    let starts_with_letter = name.starts_with(|first: char| first.is_ascii_alphabetic());
    if starts_with_letter && !RESERVED.contains(&name.as_str()) {
        name
    } else {
        format!("label_{name}")
    }
}
