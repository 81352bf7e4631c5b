//! The layout that every command's help shares.
//!
//! A command's help has three texts. Its doc comment is a one-line summary, which its parent's list
//! of commands shows too. Its `before_help` describes it, and its `after_help` holds its examples.
//! Unlike `long_about`, all three are shown by both `-h` and `--help`.

use clap::{Command, CommandFactory};

use crate::Cli;

/// The heading of the flags that select rows.
pub const FILTERS: &str = "Filters";
/// The heading of the flags that control how a command follows rings, and when it stops.
pub const LIVE: &str = "Reading live";
/// The heading of the flags that configure a Parquet recording.
pub const RECORDING: &str = "Recording to Parquet";
/// The heading of the flags that choose a window of time.
pub const WINDOW: &str = "Choosing a time";
/// The heading of the flags that configure requests to an OTLP collector.
pub const OTLP: &str = "Sending over OTLP";
/// The heading of the flags that few users need. Headings appear in the order in which their flags
/// are declared, so these flags must be declared last.
pub const ADVANCED: &str = "Advanced options";

const TEMPLATE: &str = "{about}\n\n{before-help}{usage-heading} {usage}\n\n{all-args}{after-help}";

/// Returns the definition of the whole command line, with its help laid out.
pub fn command() -> Command {
    lay_out(Cli::command())
}

fn lay_out(command: Command) -> Command {
    let header = *command.get_styles().get_header();
    let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let lines = examples.lines().map(|line| format!("\n  {line}"));
    let indented: String = lines.map(|line| line.trim_end_matches(' ').to_owned()).collect();
    command
        .help_template(TEMPLATE)
        .after_help(format!("{header}Examples:{header:#}{indented}"))
        .mut_subcommands(lay_out)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    /// Returns every command and subcommand, each with its full name.
    fn all_commands(name: String, command: Command) -> Vec<(String, Command)> {
        let mut all = Vec::new();
        for subcommand in command.get_subcommands() {
            let name = format!("{name} {}", subcommand.get_name());
            all.extend(all_commands(name, subcommand.clone()));
        }
        all.push((name, command));
        all
    }

    /// Returns the words of the `ringtap` command in a shell pipeline, without any redirection.
    fn ringtap_words(line: &str) -> Vec<&str> {
        let stage = line.split(" | ").find(|stage| stage.starts_with("ringtap ")).expect(line);
        let words = stage.split(' ').take_while(|&word| word != ">");
        words.map(|word| word.trim_matches('\'')).collect()
    }

    #[test]
    fn every_command_has_a_description_and_examples_that_parse() {
        for (name, command) in all_commands("ringtap".into(), Cli::command()) {
            assert!(command.get_about().is_some(), "{name} has no summary");
            assert!(command.get_before_help().is_some(), "{name} has no description");
            let examples = command.get_after_help().expect(&name).to_string();
            for example in examples.split("\n\n") {
                let (comment, line) = example.split_once('\n').expect(example);
                assert!(comment.starts_with("# ") && !line.contains('\n'), "{example}");
                // With its indent, it must not wrap in a terminal of 80 columns.
                assert!(comment.len() <= 78 && line.len() <= 78, "{example}");
                let words = ringtap_words(line);
                assert!(words.join(" ").starts_with(&name), "{line} is not an example of {name}");
                if let Err(error) = Cli::try_parse_from(words) {
                    panic!("{line}: {error}");
                }
            }
        }
    }
}
