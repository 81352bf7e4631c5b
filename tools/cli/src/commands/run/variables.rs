//! The output of `--print-env`.

use std::ffi::OsString;

use anyhow::{Context, Result, ensure};

use crate::output::cell::inert_json;
use crate::output::shell;

#[derive(clap::ValueEnum, Clone, Copy)]
pub enum Format {
    Shell,
    Plain,
    Yaml,
}

pub fn render(variables: &[(&str, OsString)], format: Format) -> Result<String> {
    let line = |(name, value): &(&str, OsString)| {
        let value = value.to_str().with_context(|| format!("{name} would not be UTF-8"))?;
        ensure!(!value.contains(char::is_control), "{name} would have a control character");
        Ok(match format {
            Format::Shell => format!("export {name}={}\n", shell::quote(value.into())),
            Format::Plain => format!("{name}={value}\n"),
            // A JSON string is a YAML string too.
            Format::Yaml => {
                format!("- name: {name}\n  value: {}\n", inert_json(&serde_json::to_string(value)?))
            }
        })
    };
    variables.iter().map(line).collect()
}
