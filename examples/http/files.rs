//! Serves the files under one directory. Opening one can wait for the disk, so a worker does it.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use handbell::WorkerPool;
use handbell::http::{Reply, Request, Status};
use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, open, openat2};
use nix::sys::stat::Mode;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

/// The files are served under this path.
const MOUNT: &str = "/files";
const INDEX: &str = "index.html";
/// What a request's target may hold, but a browser would misread in `Location`.
const UNSAFE_IN_LOCATION: &AsciiSet = &CONTROLS.add(b'\\').add(b'#');

pub struct Files {
    /// A path and not a descriptor, so that a deploy can swap the directory or a link to it.
    root: Arc<Path>,
    workers: WorkerPool,
}

enum Found {
    File(File, u64),
    /// A directory that has an index, and was asked for without its last slash.
    Directory,
}

/// Whether `path` is one that [`Files::serve`] answers.
pub fn is_mounted(path: &str) -> bool {
    path.strip_prefix(MOUNT).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

impl Files {
    pub fn open(root: &Path) -> io::Result<Self> {
        open_root(root).map_err(|error| {
            io::Error::other(format!("cannot serve {}: {}", root.display(), error.desc()))
        })?;
        Ok(Self { root: root.into(), workers: WorkerPool::new(2, 16_384)? })
    }

    pub fn serve(&self, request: &Request, reply: Reply) {
        let encoded = request.path().get(MOUNT.len() + 1..).unwrap_or_default();
        let mut path = PathBuf::from(OsString::from_vec(percent_decode_str(encoded).collect()));
        let has_slash = request.path().ends_with('/');
        if has_slash {
            path.push(INDEX);
        }
        let kind = mime_guess::from_path(&path).first_or_octet_stream();
        let (root, location) = (self.root.clone(), with_slash(request));
        reply.offload(
            &self.workers,
            move || find(&root, &path, has_slash),
            move |found, reply| match found {
                Ok(Found::File(file, length)) => {
                    let charset = if kind.type_() == "text" { "; charset=utf-8" } else { "" };
                    reply.header("Content-Type", format!("{kind}{charset}")).file(file, 0..length);
                }
                Ok(Found::Directory) => {
                    reply.header("Location", location).error(Status::MOVED_PERMANENTLY);
                }
                Err(status) => reply.error(status),
            },
        );
    }
}

/// The request's path with a slash added, and its query. The path starts with [`MOUNT`], so a
/// browser cannot take it for `//host` and leave this site.
fn with_slash(request: &Request) -> String {
    let query = request.query().map(|query| format!("?{query}")).unwrap_or_default();
    utf8_percent_encode(&format!("{}/{query}", request.path()), UNSAFE_IN_LOCATION).to_string()
}

fn open_root(root: &Path) -> nix::Result<OwnedFd> {
    open(root, OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty())
}

fn find(root: &Path, path: &Path, has_slash: bool) -> Result<Found, Status> {
    // The root may be missing for a moment during a deploy. A cache could keep a 404, but not a 503.
    let root = open_root(root).map_err(|_| Status::SERVICE_UNAVAILABLE)?;
    match open_beneath(&root, path) {
        Err(Status::NOT_FOUND) if !has_slash => {
            open_beneath(&root, &path.join(INDEX)).map(|_| Found::Directory)
        }
        opened => opened.map(|(file, length)| Found::File(file, length)),
    }
}

/// The kernel refuses any path that leaves `root`, whether by `..` or by a symbolic link.
fn open_beneath(root: &OwnedFd, path: &Path) -> Result<(File, u64), Status> {
    // Non-blocking, or a named pipe would hold the worker for ever.
    let flags = OFlag::O_RDONLY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    let how = OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_BENEATH);
    let file = File::from(openat2(root, path, how).map_err(|error| match error {
        Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM | Errno::EAGAIN => {
            Status::SERVICE_UNAVAILABLE
        }
        Errno::EIO | Errno::ENOSYS => Status::INTERNAL_SERVER_ERROR,
        _ => Status::NOT_FOUND,
    })?);
    let found = file.metadata().ok().filter(|found| found.is_file()).ok_or(Status::NOT_FOUND)?;
    Ok((file, found.len()))
}
