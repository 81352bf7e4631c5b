//! `ringtap completions` and `ringtap man`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use clap::builder::{Resettable, StyledStr};
use clap::{Command, CommandFactory};
use clap_mangen::roff::{Roff, roman};
use ringtap_model::text::printable_path;

use crate::{Cli, output};

const COMPLETIONS_DESCRIPTION: &str = "\
Load the script in your shell to complete ringtap's commands and flags with the Tab key.";

const COMPLETIONS_EXAMPLES: &str = "\
# Install the completions for fish
ringtap completions fish > ~/.config/fish/completions/ringtap.fish

# Write a script for bash, to load with `source` in ~/.bashrc
ringtap completions bash > ~/.ringtap.bash";

#[derive(clap::Args)]
#[command(before_help = COMPLETIONS_DESCRIPTION, after_help = COMPLETIONS_EXAMPLES)]
pub struct Completions {
    /// The shell to print the script for
    shell: clap_complete::Shell,
}

const MAN_DESCRIPTION: &str = "\
The pages have the same text as --help, in the format that man reads.";

const MAN_EXAMPLES: &str = "\
# Read the main page
ringtap man | man -l -

# Install a page for each command
ringtap man ~/.local/share/man/man1";

#[derive(clap::Args)]
#[command(before_help = MAN_DESCRIPTION, after_help = MAN_EXAMPLES)]
pub struct Man {
    /// Write a page for each command into this directory. With no directory, print the main page
    directory: Option<PathBuf>,
}

pub fn completions(args: Completions) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "ringtap", &mut script);
    output::write(script)
}

pub fn man(args: Man) -> Result<()> {
    let Some(directory) = args.directory else {
        return output::write(render_page(&Cli::command())?);
    };
    let mut command = Cli::command().disable_help_subcommand(true);
    // Building gives each subcommand its full name, such as `ringtap-trace-show`.
    command.build();
    fs::create_dir_all(&directory)
        .and_then(|()| write_pages(&command, &directory))
        .with_context(|| printable_path(&directory))
}

/// Writes the pages of `command` and of all its subcommands.
fn write_pages(command: &Command, directory: &Path) -> io::Result<()> {
    for subcommand in command.get_subcommands() {
        write_pages(subcommand, directory)?;
    }
    let name = command.get_display_name().unwrap_or(command.get_name());
    fs::write(directory.join(format!("{name}.1")), render_page(command)?)
}

/// Returns a command's page, with its description and its examples under the usual headings.
///
/// By itself, `clap_mangen` leaves out `before_help`, and reflows `after_help` as prose.
fn render_page(command: &Command) -> io::Result<Vec<u8>> {
    let text = |part: Option<&StyledStr>| part.map(ToString::to_string).unwrap_or_default();
    let description =
        format!("{}.\n\n{}", text(command.get_about()), text(command.get_before_help()));
    let without_examples = command.clone().long_about(description).after_help(Resettable::Reset);
    let mut page = Vec::new();
    clap_mangen::Man::new(without_examples).render(&mut page)?;

    let mut examples = Roff::new();
    examples.control("SH", ["EXAMPLES"]).control("nf", []);
    for line in text(command.get_after_help()).lines() {
        examples.text([roman(line)]);
    }
    examples.control("fi", []).to_writer(&mut page)?;
    Ok(page)
}
