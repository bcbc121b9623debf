//! Opens and reads the files beneath a directory, with only the calls that every Unix has.
//!
//! None of those calls can tell whether it would wait for the disk, so [`Blocking::Forbidden`]
//! always fails here.

use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat, readlinkat};
use nix::libc;
use nix::sys::stat::Mode;

/// The most symbolic links that one path may pass through, as on Linux.
const MAX_LINKS: usize = 40;
/// Without `O_NONBLOCK`, opening a named pipe would wait for a writer.
pub(in crate::sys) const OPEN_FILE: OFlag =
    OFlag::O_RDONLY.union(OFlag::O_CLOEXEC).union(OFlag::O_NONBLOCK).union(OFlag::O_NOCTTY);
pub(in crate::sys) const OPEN_DIRECTORY: OFlag =
    OFlag::O_RDONLY.union(OFlag::O_CLOEXEC).union(OFlag::O_DIRECTORY);

/// Whether a call may wait for the disk or the network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocking {
    /// The caller is a worker.
    Allowed,
    /// The caller is a loop.
    Forbidden,
}

/// Why a file was not opened or read.
#[derive(Debug)]
pub enum FileError {
    /// The call might have had to wait. Only [`Blocking::Forbidden`] gives this.
    WouldBlock,
    /// The path does not lead to a regular file beneath the root that the process may read.
    NotFound,
    /// The process or the system has no descriptor to spare.
    NoDescriptor,
    /// The root cannot be opened, or the system cannot do the work for now.
    Unavailable,
    /// The file system has failed.
    Failed(io::Error),
}

impl FileError {
    /// What it means that a file could not be opened for this reason.
    pub(in crate::sys) fn of_open(error: Errno) -> Self {
        match error {
            Errno::EMFILE | Errno::ENFILE => Self::NoDescriptor,
            Errno::ENOMEM | Errno::EAGAIN | Errno::EINTR | Errno::ESTALE => Self::Unavailable,
            Errno::EIO => Self::Failed(error.into()),
            _ => Self::NotFound,
        }
    }
}

/// A directory that no path can leave, whether by `..` or by a symbolic link.
///
/// It is looked up by its own path each time, so the directory or a link to it can be swapped.
#[derive(Debug)]
pub struct FileRoot {
    path: PathBuf,
}

impl FileRoot {
    /// Fails if `path` is not a directory that can be opened.
    pub fn new(path: &Path) -> io::Result<Self> {
        open(path, OPEN_DIRECTORY, Mode::empty())?;
        Ok(Self { path: path.into() })
    }

    /// The path that it was made with.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Opens the regular file at the relative `path`. Links are followed if they are relative and
    /// stay beneath the root.
    #[cfg_attr(target_os = "linux", allow(dead_code, reason = "only its tests use it there"))]
    pub fn open(&self, path: &Path, blocking: Blocking) -> Result<(File, Metadata), FileError> {
        if blocking == Blocking::Forbidden {
            return Err(FileError::WouldBlock);
        }
        regular_file(walk(self.open_root()?, path, OPEN_DIRECTORY).map_err(FileError::of_open)?)
    }

    pub(in crate::sys) fn open_root(&self) -> Result<OwnedFd, FileError> {
        open(&self.path, OPEN_DIRECTORY, Mode::empty()).map_err(|error| match error {
            Errno::EMFILE | Errno::ENFILE => FileError::NoDescriptor,
            _ => FileError::Unavailable,
        })
    }
}

/// Fills `buffer` from `offset`, and returns how many bytes that took. They are fewer only if the
/// file ends first.
pub fn read_file(
    file: &File,
    buffer: &mut [u8],
    offset: u64,
    blocking: Blocking,
) -> Result<usize, FileError> {
    if blocking == Blocking::Forbidden {
        return Err(FileError::WouldBlock);
    }
    let mut filled = 0;
    while filled < buffer.len() {
        match file.read_at(&mut buffer[filled..], offset + filled as u64) {
            Ok(0) => break,
            Ok(read) => filled += read,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(FileError::Failed(error)),
        }
    }
    Ok(filled)
}

/// Has the system cache the first `len` bytes of `file`, which must be at least one.
#[cfg_attr(target_os = "linux", allow(dead_code, reason = "only its tests use it there"))]
pub fn prefetch(file: &File, len: u64, blocking: Blocking) -> Result<(), FileError> {
    let mut buffer = [0; 64 << 10];
    (0..len)
        .step_by(buffer.len())
        .try_for_each(|at| read_file(file, &mut buffer, at, blocking).map(drop))
}

pub(in crate::sys) fn regular_file(opened: OwnedFd) -> Result<(File, Metadata), FileError> {
    let file = File::from(opened);
    let metadata = file.metadata().map_err(FileError::Failed)?;
    if metadata.is_file() { Ok((file, metadata)) } else { Err(FileError::NotFound) }
}

/// Opens `path` one name at a time, and each directory on the way with the flags `search`.
///
/// The kernel is never given `..` and never follows a link, so a rename during the walk cannot lead
/// it out of `root`. A `..` goes back to the directory that the walk came from.
pub(in crate::sys) fn walk(root: OwnedFd, path: &Path, search: OFlag) -> nix::Result<OwnedFd> {
    let (mut directories, mut names, mut links) = (vec![root], Vec::new(), 0);
    push_names(&mut names, path.as_os_str().as_bytes())?;
    while let Some(name) = names.pop() {
        match name.as_bytes() {
            b"" | b"." => {}
            b".." if directories.len() == 1 => return Err(Errno::EXDEV),
            b".." => drop(directories.pop()),
            _ => {
                let here = directories.last().expect("the root is never removed");
                let flags = if names.is_empty() { OPEN_FILE } else { search };
                match openat(here, &*name, flags | OFlag::O_NOFOLLOW, Mode::empty()) {
                    Ok(file) if names.is_empty() => return Ok(file),
                    Ok(directory) => directories.push(directory),
                    // Systems differ in the error for a link, so any error may mean one.
                    Err(error) => {
                        let target = readlinkat(here, &*name).map_err(|_| error)?;
                        links += 1;
                        if links > MAX_LINKS {
                            return Err(Errno::ELOOP);
                        }
                        push_names(&mut names, target.as_bytes())?;
                    }
                }
            }
        }
    }
    Err(Errno::EISDIR)
}

/// Pushes the names in `path` so that its first is on top.
fn push_names(names: &mut Vec<OsString>, path: &[u8]) -> nix::Result<()> {
    match path {
        [] => Err(Errno::ENOENT),
        [b'/', ..] => Err(Errno::EXDEV),
        _ if path.len() >= libc::PATH_MAX as usize => Err(Errno::ENAMETOOLONG),
        _ => {
            let parts = path.rsplit(|&byte| byte == b'/');
            names.extend(parts.map(|name| OsString::from_vec(name.into())));
            Ok(())
        }
    }
}

#[cfg(test)]
pub(in crate::sys) mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use nix::unistd::mkfifo;
    use tempfile::TempDir;

    use super::*;

    type Opened = Result<(File, Metadata), FileError>;

    /// Holds one way of opening files to the contract of [`FileRoot::open`].
    pub fn check_opening<R>(new: impl Fn(&Path) -> R, open: impl Fn(&R, &Path) -> Opened) {
        let dir = TempDir::new().unwrap();
        let path = dir.path().join("root");
        fs::create_dir_all(path.join("a/b")).unwrap();
        for (name, text) in [("top", "top"), ("a/mid", "mid"), ("../outside", "secret")] {
            fs::write(path.join(name), text).unwrap();
        }
        for (link, target) in [
            ("a/b/up", "../../top"),
            ("deep", "a/b"),
            ("chain", "deep/up"),
            ("slash", "a/"),
            ("out", "../outside"),
            ("out_and_in", "../root/top"),
            ("parent", ".."),
            ("loop", "loop"),
            ("dangling", "nothing"),
            ("absolute", path.join("top").to_str().unwrap()),
        ] {
            symlink(target, path.join(link)).unwrap();
        }
        mkfifo(&path.join("pipe"), Mode::S_IRWXU).unwrap();

        let root = new(&path);
        let text = |name: &str| match open(&root, name.as_ref()) {
            Ok((file, _)) => Some(io::read_to_string(file).unwrap()),
            Err(FileError::NotFound) => None,
            Err(other) => panic!("{name}: {other:?}"),
        };
        for name in ["top", "./top", "a/../top", "a//b/./up", "chain"] {
            assert_eq!(text(name).as_deref(), Some("top"), "{name}");
        }
        // A `..` after a link leads to the parent of the link's target.
        for name in ["a/mid", "deep/../mid", "slash/mid"] {
            assert_eq!(text(name).as_deref(), Some("mid"), "{name}");
        }
        let (absolute, long) = (path.join("top"), "./".repeat(3000) + "top");
        let outside = ["..", "../outside", "a/../../root/top", "out", "out_and_in", "absolute"];
        let no_file = ["", ".", "a", "deep", "top/", "top/.", "top/../top", "pipe", "pipe/a"];
        let others = ["parent/outside", "loop", "dangling", "top\0", absolute.to_str().unwrap()];
        for name in [&outside[..], &no_file, &others, &[&long]].concat() {
            assert_eq!(text(name), None, "{name}");
        }

        fs::rename(&path, dir.path().join("old")).unwrap();
        assert!(matches!(open(&root, "top".as_ref()), Err(FileError::Unavailable)));
        symlink("old/a", &path).unwrap();
        assert_eq!((text("mid").as_deref(), text("b/up")), (Some("mid"), None));
    }

    #[test]
    fn only_regular_files_beneath_the_root_are_opened() {
        let new = |path: &Path| FileRoot::new(path).unwrap();
        check_opening(new, |root, path| root.open(path, Blocking::Allowed));
    }

    #[test]
    fn nothing_is_tried_where_blocking_is_forbidden() {
        let dir = TempDir::new().unwrap();
        fs::write(dir.path().join("a"), "text").unwrap();
        let (root, mut buffer) = (FileRoot::new(dir.path()).unwrap(), [0; 8]);
        assert!(matches!(root.open("a".as_ref(), Blocking::Forbidden), Err(FileError::WouldBlock)));
        let (file, _) = root.open("a".as_ref(), Blocking::Allowed).unwrap();
        let refused = read_file(&file, &mut buffer, 1, Blocking::Forbidden);
        assert!(matches!(refused, Err(FileError::WouldBlock)));
        assert_eq!(read_file(&file, &mut buffer, 1, Blocking::Allowed).unwrap(), 3);
        assert_eq!(&buffer[..3], b"ext");
        assert!(matches!(prefetch(&file, 4, Blocking::Forbidden), Err(FileError::WouldBlock)));
        prefetch(&file, 4, Blocking::Allowed).unwrap();
    }
}
