//! `ringtap completions` and `ringtap man`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;
use ringtap_model::text::printable_path;

use crate::{Cli, output};

#[derive(clap::Args)]
pub struct Completions {
    /// The shell that is to load them
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub struct Man {
    /// Write a page for each command here [default: the main page, to standard output]
    directory: Option<PathBuf>,
}

pub fn completions(args: Completions) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "ringtap", &mut script);
    output::write(script)
}

pub fn man(args: Man) -> Result<()> {
    let Some(directory) = args.directory else {
        let mut page = Vec::new();
        clap_mangen::Man::new(Cli::command()).render(&mut page)?;
        return output::write(page);
    };
    std::fs::create_dir_all(&directory)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), &directory))
        .with_context(|| printable_path(&directory))
}
