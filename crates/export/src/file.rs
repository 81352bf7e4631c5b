//! Writes an export to a file.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use crate::Error;

/// Lets `fill` write the file at `path`. An existing regular file is replaced only once the new file is
/// complete.
pub fn replace(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), Error> {
    let fill = |file: &File| {
        let mut buffered = BufWriter::new(file);
        fill(&mut buffered)?;
        buffered.flush()
    };
    let write = || {
        // Write through a link, a device or a pipe, instead of replacing it.
        if path.symlink_metadata().is_ok_and(|existing| !existing.is_file()) {
            return fill(&File::create(path)?);
        }
        let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o666);
        let draft = tempfile::Builder::new()
            .permissions(permissions)
            .tempfile_in(path.parent().unwrap_or(path))?;
        fill(draft.as_file())?;
        draft.persist(path).map_err(|failure| failure.error)?;
        Ok(())
    };
    write().map_err(|cause| Error::File { path: path.into(), cause })
}
