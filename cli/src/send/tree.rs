//! `--recursive`: the files and the empty directories under a directory.

use std::fs::{self, DirEntry};
use std::io;
use std::path::Path;

use super::source::{Sources, unreadable};
use crate::console;
use crate::failure::Failure;

/// Adds what is under `directory`, which arrives as `arrives_as`. It follows no symbolic link, so it
/// stays inside and comes to an end.
pub(super) fn walk(
    sources: &mut Sources,
    directory: &Path,
    arrives_as: &Path,
) -> Result<(), Failure> {
    let mut children = fs::read_dir(directory)
        .and_then(Iterator::collect::<io::Result<Vec<_>>>)
        .map_err(unreadable(directory))?;
    children.sort_by_cached_key(DirEntry::file_name);
    let before = sources.list.len();
    for child in children {
        let (path, arrives_as) = (child.path(), arrives_as.join(child.file_name()));
        let metadata = child.metadata().map_err(unreadable(&path))?;
        if metadata.is_dir() {
            walk(sources, &path, &arrives_as)?;
        } else if metadata.is_file() {
            sources.add_entry(&path, &arrives_as, Some(&metadata))?;
        } else {
            let what = match metadata.is_symlink() {
                true => "a symbolic link",
                false => "a pipe, a socket or a device",
            };
            console::warn(format_args!(
                "skipped {path:?}: it is {what}. To keep those, pipe `tar c` into `ringweir send ADDR -`"
            ));
            sources.skipped += 1;
        }
    }
    // Any other directory is made for what is in it.
    if sources.list.len() == before {
        let metadata = fs::metadata(directory).map_err(unreadable(directory))?;
        sources.add_entry(directory, arrives_as, Some(&metadata))?;
    }
    Ok(())
}
