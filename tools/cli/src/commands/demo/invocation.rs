//! Finds what the user must type to run this command again.
//!
//! After `cargo run`, or in a virtual environment that is not active, `ringtap` is not on `PATH`.

use std::path::Path;
use std::{env, io, iter};

use crate::output::shell::quote;
use crate::own_command;

/// Returns `ringtap` if the shell would find this command by that name. Otherwise returns the
/// command's path and any first arguments, quoted for a shell.
pub fn for_shell() -> io::Result<String> {
    let command = own_command()?;
    let program = Path::new(command.get_program());
    // A Python package's commands are installed beside the interpreter.
    let is_embedded = command.get_args().len() > 0;
    let installed = if is_embedded { program.with_file_name("ringtap") } else { program.into() };
    if is_first_on_path(&installed) {
        return Ok("ringtap".into());
    }
    let words = iter::once(shorten(program).as_os_str()).chain(command.get_args());
    let quoted: Vec<_> = words.map(|word| quote(word.to_string_lossy())).collect();
    Ok(quoted.join(" "))
}

fn is_first_on_path(program: &Path) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut candidates = env::split_paths(&path).map(|directory| directory.join("ringtap"));
    let Some(first) = candidates.find(|candidate| candidate.is_file()) else { return false };
    matches!((first.canonicalize(), program.canonicalize()), (Ok(one), Ok(other)) if one == other)
}

/// Makes `program` relative if it is in a subdirectory of the current directory. A file in the
/// current directory keeps its whole path, because a shell would search `PATH` for a bare name.
fn shorten(program: &Path) -> &Path {
    let relative = env::current_dir().ok().and_then(|current| program.strip_prefix(current).ok());
    relative.filter(|path| path.components().count() > 1).unwrap_or(program)
}
