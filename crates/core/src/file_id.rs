//! Telling a file from its copies.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use ringtap_model::identity::FileId;
use ringtap_model::time::unix_ns;

/// Returns the id of the file that `metadata` describes.
pub fn file_id(metadata: &Metadata) -> FileId {
    FileId::new(metadata.dev(), metadata.ino(), metadata.created().map_or(0, unix_ns))
}
