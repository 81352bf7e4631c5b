//! The directory of a new ring. It is held open, so that replacing a link in its path can't
//! redirect the writer later.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::fchown;
use std::path::{Component, Path, PathBuf};

use ringtap_core::directory::private_default;
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, RenameFlags, Stat};
use rustix::io::Errno;
use rustix::process::geteuid;

use crate::error::IoContext;
use crate::system::Inode;
use crate::{Error, Options};

const MAX_LINKS: u32 = 40;
const HANDLE_FLAGS: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

#[derive(Debug)]
pub(super) struct Directory {
    handle: OwnedFd,
    path: PathBuf,
}

/// A regular file in the directory.
pub(super) struct ListedFile {
    pub(super) name: OsString,
    pub(super) inode: Inode,
    pub(super) permissions: u32,
    pub(super) len: u64,
    /// The bytes that are allocated to the file, from [`used_bytes`].
    pub(super) used: u64,
    /// The modification time, in seconds and nanoseconds.
    pub(super) modified: (i64, i64),
}

/// The size of a file system and its free space, in bytes.
pub(super) struct Space {
    pub(super) total: u64,
    pub(super) available: u64,
}

impl Directory {
    pub(super) fn open_or_create(options: &Options) -> Result<Self, Error> {
        let default = private_default();
        let path = options.directory.clone().unwrap_or_else(|| default.clone());
        // Anyone who may read the rings may list the directory. Only its owner may add files.
        let readers = options.permissions & 0o044;
        let mode = Mode::from_raw_mode(0o700 | readers | readers >> 2);
        let mut walk = PathWalk { path: &path, mode, links: 0 };
        let start = if path.is_absolute() { "/" } else { "." };
        let start =
            fs::open(start, HANDLE_FLAGS, Mode::empty()).io_context("open the directory", &path)?;
        let handle = walk.descend(start, &path)?;
        if path == default {
            // The default name is predictable, so another user could have created it first.
            let stat = fs::lstat(&path).io_context("inspect the directory", &path)?;
            let opened = fs::fstat(&handle).io_context("inspect the directory", &path)?;
            if stat.st_uid != geteuid().as_raw() || !same_file(&stat, &opened) {
                let problem =
                    format!("it is a link, or belongs to another user (uid {})", stat.st_uid);
                return Err(Error::Untrusted { path, problem });
            }
        }
        Ok(Self { handle, path })
    }

    pub(super) fn path(&self) -> &Path {
        if self.path.as_os_str().is_empty() { Path::new(".") } else { &self.path }
    }

    pub(super) fn path_of(&self, name: &OsStr) -> PathBuf {
        self.path.join(name)
    }

    pub(super) fn create_file(&self, name: &OsStr, permissions: u32) -> io::Result<File> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = fs::openat(&self.handle, name, flags, Mode::RUSR | Mode::WUSR)?;
        fs::fchmod(&file, Mode::from_raw_mode(permissions))?;
        Ok(file.into())
    }

    /// Creates a file with the directory's owner, group and read and write permissions, so that
    /// anyone who can use the directory can use the file.
    pub(super) fn create_shared_file(&self, name: &OsStr) -> io::Result<File> {
        let directory = fs::fstat(&self.handle)?;
        let file = self.create_file(name, directory.st_mode & 0o666 | 0o600)?;
        // Either call may fail. Only root can change the owner, and only a member of the group can
        // change the group.
        let _ = fchown(&file, Some(directory.st_uid), None);
        let _ = fchown(&file, None, Some(directory.st_gid));
        Ok(file)
    }

    /// Opens an existing file, without following a link or blocking on a FIFO.
    pub(super) fn open_file(&self, name: &OsStr, access: OFlags) -> io::Result<File> {
        let flags = access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(fs::openat(&self.handle, name, flags, Mode::empty())?.into())
    }

    /// Opens `file` again, to get an independent open file description. Fails if `name` now refers
    /// to another file. It does not allocate.
    pub(super) fn reopen(&self, name: &OsStr, file: &File) -> io::Result<File> {
        let second = self.open_file(name, OFlags::RDWR)?;
        if Inode::of_file(file)? != Inode::of_file(&second)? {
            return Err(Errno::STALE.into());
        }
        Ok(second)
    }

    pub(super) fn stat(&self, name: &OsStr) -> io::Result<Stat> {
        Ok(fs::statat(&self.handle, name, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// Returns whether `name` still refers to `file`.
    pub(super) fn still_names(&self, name: &OsStr, file: &File) -> bool {
        match (self.stat(name), fs::fstat(file)) {
            (Ok(named), Ok(open)) => same_file(&named, &open),
            _ => false,
        }
    }

    pub(super) fn remove(&self, name: &OsStr) -> io::Result<()> {
        Ok(fs::unlinkat(&self.handle, name, AtFlags::empty())?)
    }

    /// Renames a file without replacing anything. Fails with `AlreadyExists` if `to` exists.
    pub(super) fn rename(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        match fs::renameat_with(&self.handle, from, &self.handle, to, RenameFlags::NOREPLACE) {
            // Network file systems and some sandboxes lack the flag.
            Err(Errno::INVAL | Errno::NOSYS) => {
                fs::linkat(&self.handle, from, &self.handle, to, AtFlags::empty())?;
                self.remove(from)
            }
            result => Ok(result?),
        }
    }

    /// Opens the directory itself for reading.
    pub(super) fn open_listing(&self) -> io::Result<File> {
        self.open_file(OsStr::new("."), OFlags::RDONLY)
    }

    pub(super) fn names(&self) -> io::Result<Vec<OsString>> {
        let entries = fs::Dir::new(self.open_listing()?)?;
        entries.map(|entry| Ok(OsStr::from_bytes(entry?.file_name().to_bytes()).into())).collect()
    }

    pub(super) fn files(&self) -> io::Result<Vec<ListedFile>> {
        let mut files = Vec::new();
        for name in self.names()? {
            if let Ok(stat) = self.stat(&name)
                && file_type(&stat) == FileType::RegularFile
            {
                files.push(ListedFile {
                    name,
                    inode: Inode::of(&stat),
                    permissions: stat.st_mode & 0o777,
                    len: stat.st_size as u64,
                    used: used_bytes(&stat),
                    modified: (stat.st_mtime, stat.st_mtime_nsec as i64),
                });
            }
        }
        Ok(files)
    }

    /// Returns the size and free space of the file system, or `None` if it has no size limit.
    pub(super) fn space(&self) -> io::Result<Option<Space>> {
        let stats = fs::fstatvfs(&self.handle)?;
        let total = stats.f_blocks.saturating_mul(stats.f_frsize);
        let available = stats.f_bavail.saturating_mul(stats.f_frsize);
        Ok((total > 0).then_some(Space { total, available }))
    }
}

/// Resolves a path one component at a time, to check who owns each symbolic link in it. Missing
/// directories are created.
struct PathWalk<'a> {
    path: &'a Path,
    /// The permissions of any directory that is created.
    mode: Mode,
    /// How many links have been followed so far.
    links: u32,
}

impl PathWalk<'_> {
    fn descend(&mut self, mut current: OwnedFd, path: &Path) -> Result<OwnedFd, Error> {
        for component in path.components().filter(|component| *component != Component::CurDir) {
            let name = component.as_os_str();
            let next =
                self.open_or_create(&current, name).io_context("open the directory", self.path)?;
            let stat = fs::fstat(&next).io_context("inspect the directory", self.path)?;
            current = match file_type(&stat) {
                FileType::Directory => next,
                FileType::Symlink => self.follow(current, name, &next, &stat)?,
                _ => return Err(Errno::NOTDIR).io_context("open the directory", self.path),
            };
        }
        Ok(current)
    }

    fn open_or_create(&self, parent: &OwnedFd, name: &OsStr) -> rustix::io::Result<OwnedFd> {
        let parent = if name == "/" { CWD } else { parent.as_fd() };
        let open = |flags| fs::openat(parent, name, flags | OFlags::NOFOLLOW, Mode::empty());
        match open(HANDLE_FLAGS) {
            Err(Errno::NOENT) => match fs::mkdirat(parent, name, self.mode) {
                Ok(()) => {
                    let made = open(OFlags::DIRECTORY | OFlags::CLOEXEC)?;
                    // Set the permissions regardless of the umask, but keep an inherited
                    // set-group-id bit.
                    let inherited = Mode::from_raw_mode(fs::fstat(&made)?.st_mode) & Mode::SGID;
                    fs::fchmod(&made, self.mode | inherited)?;
                    Ok(made)
                }
                Err(Errno::EXIST) => open(HANDLE_FLAGS),
                Err(error) => Err(error),
            },
            result => result,
        }
    }

    /// Follows a symbolic link, unless it belongs to a user other than root or this one.
    fn follow(
        &mut self,
        parent: OwnedFd,
        name: &OsStr,
        link: &OwnedFd,
        stat: &Stat,
    ) -> Result<OwnedFd, Error> {
        const ACTION: &str = "follow a link";
        if fs::fstatfs(link).is_ok_and(|stats| stats.f_type == fs::PROC_SUPER_MAGIC) {
            // Only Linux itself creates the links in /proc, and only Linux can follow one such as
            // /proc/PID/root.
            return fs::openat(parent, name, HANDLE_FLAGS | OFlags::DIRECTORY, Mode::empty())
                .io_context(ACTION, self.path);
        }
        if ![0, geteuid().as_raw()].contains(&stat.st_uid) {
            let problem =
                format!("{name:?} is a link that another user (uid {}) made", stat.st_uid);
            return Err(Error::Untrusted { path: self.path.into(), problem });
        }
        self.links += 1;
        if self.links > MAX_LINKS {
            return Err(Errno::LOOP).io_context(ACTION, self.path);
        }
        let target = fs::readlinkat(link, "", Vec::new()).io_context(ACTION, self.path)?;
        self.descend(parent, Path::new(OsStr::from_bytes(target.as_bytes())))
    }
}

pub(super) fn file_type(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

fn same_file(one: &Stat, other: &Stat) -> bool {
    Inode::of(one) == Inode::of(other)
}

/// Returns the bytes that are really allocated to a file, which excludes its holes.
pub(super) fn used_bytes(stat: &Stat) -> u64 {
    (stat.st_blocks as u64).saturating_mul(512)
}
