//! Serves the files under one directory. Opening one can wait for the disk, so a worker does it.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use handbell::WorkerPool;
use handbell::http::{Reply, Status};
use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, open, openat2};
use nix::sys::stat::Mode;

pub struct Files {
    root: Arc<OwnedFd>,
    workers: WorkerPool,
}

impl Files {
    pub fn open(root: &Path) -> io::Result<Self> {
        let opened = open(root, OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty());
        let opened = opened.map_err(|error| {
            io::Error::other(format!("cannot serve {}: {}", root.display(), error.desc()))
        })?;
        Ok(Self { root: Arc::new(opened), workers: WorkerPool::new(2, 16_384)? })
    }

    pub fn serve(&self, encoded: &str, reply: Reply) {
        let mut path = PathBuf::from(OsString::from_vec(
            percent_encoding::percent_decode_str(encoded).collect(),
        ));
        if encoded.is_empty() || encoded.ends_with('/') {
            path.push("index.html");
        }
        let kind = mime_guess::from_path(&path).first_or_octet_stream();
        let root = self.root.clone();
        reply.offload(
            &self.workers,
            move || open_beneath(&root, &path),
            move |opened, reply| match opened {
                Ok((file, length)) => {
                    let charset = if kind.type_() == "text" { "; charset=utf-8" } else { "" };
                    reply.header("Content-Type", format!("{kind}{charset}")).file(file, 0..length);
                }
                Err(status) => reply.error(status),
            },
        );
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
