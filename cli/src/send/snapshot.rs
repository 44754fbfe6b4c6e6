//! Detects that a file has changed while it was read, so that no mixture of two versions is sent.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread;
use std::time::{Duration, SystemTime};

/// How long a file's timestamps may stay the same across writes: two ticks of the slowest kernel
/// clock, or FAT's two seconds where they have no fraction.
const FINE_TICK: Duration = Duration::from_millis(20);
const COARSE_TICK: Duration = Duration::from_secs(2);

const REMEDY: &str = "Send it again once it has stopped changing, or send a copy";

/// A regular file's metadata from before its first read.
pub(super) struct Snapshot<'a> {
    before: Metadata,
    /// `None` for standard input.
    path: Option<&'a Path>,
}

impl<'a> Snapshot<'a> {
    /// Returns `None` for a pipe or a device, which has no version to keep to.
    ///
    /// If the file was changed within the last tick, this waits for the next, since a write in the
    /// same tick would leave the timestamps as they are.
    pub(super) fn take(file: &File, path: Option<&'a Path>) -> io::Result<Option<Self>> {
        let before = file.metadata()?;
        if !before.is_file() {
            return Ok(None);
        }
        let (seconds, nanos) = changed_at(&before);
        let changed = Duration::new(seconds.try_into().unwrap_or(0), nanos as u32);
        let tick = if nanos == 0 { COARSE_TICK } else { FINE_TICK };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        thread::sleep(tick.saturating_sub(now.saturating_sub(changed)));
        Ok(Some(Self { before, path }))
    }

    /// Fails with what has happened to `file`, if anything has. Call it after each read.
    pub(super) fn check(&self, file: &File) -> Result<(), String> {
        let fail = |what: &str| Err(format!("it {what} while it was being read. {REMEDY}"));
        let unknown = |error| format!("cannot tell whether it changed while it was read: {error}");
        let (before, now) = (&self.before, file.metadata().map_err(unknown)?);
        let (old_len, len) = (before.len(), now.len());
        if len != old_len {
            let verb = if len > old_len { "grew" } else { "shrank" };
            return fail(&format!("{verb} from {old_len} to {len} bytes"));
        }
        if now.modified().ok() != before.modified().ok() {
            return fail("was written to");
        }
        if let Some(path) = self.path {
            match fs::metadata(path) {
                Ok(named) if (named.dev(), named.ino()) == (now.dev(), now.ino()) => {}
                Ok(_) => return fail("was replaced by another file"),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    return fail("was removed or renamed");
                }
                Err(error) => return Err(unknown(error)),
            }
        }
        // The change time catches a writer that puts the modification time back, as `cp -p` does.
        if changed_at(&now) != changed_at(before) {
            return fail("was written to, or had its attributes changed,");
        }
        Ok(())
    }
}

fn changed_at(metadata: &Metadata) -> (i64, i64) {
    (metadata.ctime(), metadata.ctime_nsec())
}
