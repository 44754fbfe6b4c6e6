//! The directory that files go to, and which no path leaves.
//!
//! Every call names one part of a path, relative to an open directory, and follows no symbolic
//! link. So a link cannot lead outside, even one that is made while a file arrives.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::iter;
use std::path::Path;
use std::sync::{Arc, Mutex};

use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, RenameFlags, linkat, mkdirat, openat, renameat, renameat_with,
    statat, unlinkat,
};
use rustix::io::Errno;

use crate::failure::Failure;
use crate::transfer::protocol::{TEMPORARY_PREFIX, TEMPORARY_SUFFIX};

const EXISTS: &str = "it exists already. Remove it, or give `ringweir recv` --force";

pub(super) struct Directory {
    root: Arc<File>,
    force: bool,
    /// Held from making a directory until that is synced, so that no file is confirmed in one that a
    /// crash could lose.
    making: Mutex<()>,
}

impl Directory {
    pub(super) fn open(path: &Path, force: bool) -> Result<Self, Failure> {
        let open = || {
            fs::create_dir_all(path)?;
            let root = Arc::new(File::open(path)?);
            Temporary::create(root.clone(), 0, force).map(|_| root)
        };
        let root = open().map_err(|error| {
            Failure::Failed(format!("cannot write files in {path:?} (--out): {error}"))
        })?;
        let making = Mutex::default();
        Ok(Self {
            root,
            force,
            making,
        })
    }

    /// Opens the directory at an entry's `path`, and makes what is missing of it.
    pub(super) fn make(&self, path: &Path) -> Result<Arc<File>, String> {
        let _making = self.making.lock().unwrap();
        path.iter().try_fold(self.root.clone(), |parent, name| {
            make_child(&parent, name)
                .map(Arc::new)
                .map_err(|error| match type_of(&parent, name) {
                    Some(FileType::Symlink) => format!(
                        "{name:?} on its path is a symbolic link, which is never followed. \
                         Remove the link"
                    ),
                    Some(FileType::Directory) | None => {
                        format!("cannot make the directory {name:?}: {error}")
                    }
                    Some(_) => format!("{name:?} on its path is not a directory. Remove it"),
                })
        })
    }

    /// Starts the file that is to be `name` in the directory at `parent`.
    pub(super) fn create(
        &self,
        parent: &Path,
        name: &OsStr,
        executable_bits: u8,
    ) -> Result<Temporary, String> {
        let parent = self.make(parent)?;
        // Fail early, to spare the transfer. What protects a file is the rename in `store`.
        match type_of(&parent, name) {
            Some(FileType::Directory) => Err("a directory has its name".into()),
            Some(_) if !self.force => Err(EXISTS.into()),
            _ => Temporary::create(parent, executable_bits, self.force).map_err(cannot("create")),
        }
    }
}

fn make_child(parent: &File, name: &OsStr) -> io::Result<File> {
    match mkdirat(parent, name, Mode::from(0o777)) {
        Ok(()) => parent.sync_all()?,
        Err(Errno::EXIST) => {}
        Err(error) => return Err(error.into()),
    }
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat(parent, name, flags, Mode::empty())?.into())
}

fn type_of(parent: &File, name: &OsStr) -> Option<FileType> {
    let found = statat(parent, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
    Some(FileType::from_raw_mode(found.st_mode))
}

pub(super) fn cannot(verb: &str) -> impl Fn(io::Error) -> String {
    move |error| format!("cannot {verb} it: {error}")
}

/// A file that does not have its name yet. Dropping it removes it.
pub(super) struct Temporary {
    pub(super) file: File,
    parent: Arc<File>,
    name: String,
    force: bool,
}

impl Temporary {
    fn create(parent: Arc<File>, executable_bits: u8, force: bool) -> io::Result<Self> {
        let random: String = iter::repeat_with(fastrand::alphanumeric).take(12).collect();
        let name = format!("{TEMPORARY_PREFIX}{random}{TEMPORARY_SUFFIX}");
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mode = Mode::from(0o666 | u32::from(executable_bits));
        let file = openat(&parent, &name, flags, mode)?.into();
        Ok(Self {
            file,
            parent,
            name,
            force,
        })
    }

    /// The bytes are synced before the name is given, or a crash could leave the name without them.
    pub(super) fn store(self, name: &OsStr) -> Result<(), String> {
        self.file.sync_all().map_err(cannot("sync"))?;
        self.rename(name).map_err(|error| match error {
            Errno::EXIST => EXISTS.into(),
            _ => cannot("name")(error.into()),
        })?;
        let parent = self.parent.clone();
        drop(self);
        parent.sync_all().map_err(cannot("sync the directory of"))
    }

    fn rename(&self, name: &OsStr) -> Result<(), Errno> {
        let (parent, old) = (&self.parent, &self.name);
        if self.force {
            return renameat(parent, old, parent, name);
        }
        match renameat_with(parent, old, parent, name, RenameFlags::NOREPLACE) {
            // NFS lacks the flag. A hard link does not replace either.
            Err(Errno::INVAL) => linkat(parent, old, parent, name, AtFlags::empty()),
            result => result,
        }
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        // After a rename there is nothing to remove.
        let _ = unlinkat(&self.parent, &self.name, AtFlags::empty());
    }
}
