//! Opens and reads the files beneath a directory. What the kernel has cached needs no waiting.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::errno::Errno;
use nix::fcntl::{
    AT_FDCWD, OFlag, OpenHow, PosixFadviseAdvice, ResolveFlag, openat2, posix_fadvise,
};
use nix::libc;
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};

use crate::sys::posix::files::{self as portable, OPEN_DIRECTORY, OPEN_FILE, regular_file, walk};
pub use crate::sys::posix::files::{Blocking, FileError};

/// Makes a look-up fail with `EAGAIN` unless the kernel has all of it cached.
const CACHED: ResolveFlag = ResolveFlag::from_bits_retain(libc::RESOLVE_CACHED);
/// Opens a directory that may be searched, even if it may not be read.
const SEARCH: OFlag = OPEN_DIRECTORY.union(OFlag::O_PATH);
/// The file systems that open a cached name without asking a server or another process, by the
/// type that statfs(2) gives. `RESOLVE_CACHED` covers only the look-up, and not the opening.
const LOCAL_FILE_SYSTEMS: [u32; 10] = [
    0xef53,      // ext2, ext3 and ext4
    0x5846_5342, // XFS
    0x9123_683e, // Btrfs
    0xf2f5_2010, // F2FS
    0x2fc1_2fc1, // ZFS
    0x0102_1994, // tmpfs
    0x8584_58f6, // ramfs
    0x794c_7630, // overlayfs
    0x7371_7368, // SquashFS
    0xe0f5_e1e2, // EROFS
];

/// A directory that no path can leave, whether by `..` or by a symbolic link.
///
/// It is looked up by its own path each time, so the directory or a link to it can be swapped.
#[derive(Debug)]
pub struct FileRoot {
    portable: portable::FileRoot,
    /// Whether the directory was on one of [`LOCAL_FILE_SYSTEMS`] when a call that may block last opened it.
    is_local: AtomicBool,
}

impl FileRoot {
    /// Fails if `path` is not a directory that can be opened.
    pub fn new(path: &Path) -> io::Result<Self> {
        let portable = portable::FileRoot::new(path)?;
        let is_local = portable.open_root().is_ok_and(|root| is_local(&root)).into();
        Ok(Self { portable, is_local })
    }

    /// The path that it was made with.
    pub fn path(&self) -> &Path {
        self.portable.path()
    }

    /// Opens the regular file at the relative `path`. Links are followed if they are relative and
    /// stay beneath the root.
    pub fn open(&self, path: &Path, blocking: Blocking) -> Result<(File, Metadata), FileError> {
        regular_file(match blocking {
            Blocking::Allowed => self.open_blocking(path)?,
            Blocking::Forbidden => self.open_cached(path)?,
        })
    }

    fn open_blocking(&self, path: &Path) -> Result<OwnedFd, FileError> {
        let root = self.portable.open_root()?;
        self.is_local.store(is_local(&root), Relaxed);
        let how = OpenHow::new().flags(OPEN_FILE).resolve(ResolveFlag::RESOLVE_BENEATH);
        match openat2(&root, path, how) {
            // The call is missing or forbidden, or a rename anywhere has made it doubt a `..`.
            Err(Errno::ENOSYS | Errno::EPERM | Errno::EACCES | Errno::EAGAIN) => {
                walk(root, path, SEARCH)
            }
            outcome => outcome,
        }
        .map_err(FileError::of_open)
    }

    /// Any error that might have several causes is left for a blocking call to explain.
    fn open_cached(&self, path: &Path) -> Result<OwnedFd, FileError> {
        if !self.is_local.load(Relaxed) {
            return Err(FileError::WouldBlock);
        }
        let explain = |error| match error {
            Errno::EMFILE | Errno::ENFILE => FileError::NoDescriptor,
            _ => FileError::WouldBlock,
        };
        let how = OpenHow::new().flags(OPEN_DIRECTORY).resolve(CACHED);
        let root = openat2(AT_FDCWD, self.path(), how).map_err(explain)?;
        // Another file system that is mounted beneath the root need not be local.
        let resolve = CACHED | ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_XDEV;
        openat2(&root, path, OpenHow::new().flags(OPEN_FILE).resolve(resolve)).map_err(|error| {
            match error {
                Errno::ENOENT | Errno::ENOTDIR => FileError::NotFound,
                _ => explain(error),
            }
        })
    }
}

fn is_local(directory: &OwnedFd) -> bool {
    fstatfs(directory).is_ok_and(|it| LOCAL_FILE_SYSTEMS.contains(&(it.filesystem_type().0 as u32)))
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
        let slice = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        let offset = offset.try_into().map_err(|_| FileError::WouldBlock)?;
        // SAFETY: the kernel writes at most `iov_len` bytes, all inside `buffer`.
        let read = unsafe { libc::preadv2(file.as_raw_fd(), &slice, 1, offset, libc::RWF_NOWAIT) };
        match Errno::result(read) {
            Ok(read) if read as usize == buffer.len() => return Ok(buffer.len()),
            // tmpfs does not take the flag, but it has no disk to wait for.
            Err(Errno::EOPNOTSUPP)
                if fstatfs(file).is_ok_and(|it| it.filesystem_type() == TMPFS_MAGIC) => {}
            // A short read may be the end of the file, or only the end of what is cached.
            _ => return Err(FileError::WouldBlock),
        }
    }
    portable::read_file(file, buffer, offset, Blocking::Allowed)
}

/// Has the system cache the first `len` bytes of `file`, which must be at least one. Where blocking is
/// forbidden, it checks that the first and the last of them are cached.
pub fn prefetch(file: &File, len: u64, blocking: Blocking) -> Result<(), FileError> {
    if blocking == Blocking::Allowed {
        // This only starts the reads. If it fails, the bytes are read when they are needed.
        let _ = posix_fadvise(file, 0, len as libc::off_t, PosixFadviseAdvice::POSIX_FADV_WILLNEED);
    }
    [0, len - 1].into_iter().try_for_each(|at| read_file(file, &mut [0], at, blocking).map(drop))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tempfile::TempDir;

    use super::*;
    use crate::sys::posix::files::tests::check_opening;

    fn new(path: &Path) -> FileRoot {
        FileRoot::new(path).unwrap()
    }

    #[test]
    fn only_regular_files_beneath_the_root_are_opened() {
        check_opening(new, |root, path| root.open(path, Blocking::Allowed));
    }

    #[test]
    fn the_walk_does_the_same_without_openat2() {
        check_opening(new, |root, path| {
            let root = root.portable.open_root()?;
            regular_file(walk(root, path, SEARCH).map_err(FileError::of_open)?)
        });
    }

    #[test]
    fn a_call_that_may_not_block_gives_the_same_answer_or_none() {
        check_opening(new, |root, path| {
            let blocking = root.open(path, Blocking::Allowed);
            match root.open(path, Blocking::Forbidden) {
                Err(FileError::WouldBlock) => blocking,
                answer => answer,
            }
        });
    }

    #[test]
    fn a_file_in_memory_is_opened_and_read_without_blocking() {
        let dir = TempDir::new_in("/dev/shm").unwrap();
        fs::write(dir.path().join("a"), "text").unwrap();
        // A mount anywhere on the machine can make one look-up fail.
        let attempt = |_| new(dir.path()).open("a".as_ref(), Blocking::Forbidden).ok();
        let ((file, _), mut buffer) = ((0..100).find_map(attempt).unwrap(), [0; 3]);
        assert_eq!(read_file(&file, &mut buffer, 1, Blocking::Forbidden).unwrap(), 3);
        assert_eq!(&buffer, b"ext");
        prefetch(&file, 4, Blocking::Forbidden).unwrap();
    }

    #[test]
    fn a_file_system_that_is_not_known_to_be_local_may_block() {
        let root = new("/proc".as_ref());
        assert!(root.open("version".as_ref(), Blocking::Allowed).is_ok());
        let refused = root.open("version".as_ref(), Blocking::Forbidden);
        assert!(matches!(refused, Err(FileError::WouldBlock)));
    }
}
