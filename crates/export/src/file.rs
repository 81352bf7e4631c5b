//! Writes an export to a file.

use std::io::Write;
use std::path::Path;

use crate::Error;

/// Writes `bytes` to `path`. An existing regular file is replaced only once the new file is complete.
pub(crate) fn replace(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    let write = || {
        // Write through a link, a device or a pipe, instead of replacing it.
        if path.symlink_metadata().is_ok_and(|existing| !existing.is_file()) {
            return std::fs::write(path, bytes);
        }
        let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o666);
        let mut draft = tempfile::Builder::new()
            .permissions(permissions)
            .tempfile_in(path.parent().unwrap_or(path))?;
        draft.write_all(bytes)?;
        draft.persist(path).map_err(|failure| failure.error)?;
        Ok(())
    };
    write().map_err(|cause| Error::File { path: path.into(), cause })
}
