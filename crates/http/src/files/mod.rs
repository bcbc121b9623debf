//! `StaticFiles`: serves the files under one directory.
//!
//! `target` turns a request's path into a file's, `lookup` finds that file, `cache` keeps it for the
//! loop's next requests, `version` tells when it has changed, and `resource` writes the reply.
//!
//! Which look-ups need a worker depends on the file system. Those that count as local are ext4, XFS, Btrfs,
//! F2FS, ZFS, tmpfs, ramfs, overlayfs, SquashFS and EROFS.
//!
//! | The directory is on | A worker is used |
//! |---|---|
//! | A local file system | If the kernel has not cached the path or the contents, or the path crosses a mount |
//! | A local one that lacks `RWF_NOWAIT`, except tmpfs | Also when a file enters the loop's cache |
//! | Another file system, such as NFS or FUSE | For each look-up |
//! | Linux before 5.12, a sandbox that forbids `openat2`, or another system | For each look-up |

mod cache;
mod lookup;
mod resource;
mod target;
mod version;

use std::io;
use std::path::Path;
use std::sync::Arc;

use handbell_core::WorkerPool;
use handbell_core::driver::{Blocking, FileError, FileRoot, SpareDescriptors, explain};

use self::cache::{Cache, Cached, Key, SiteId};
use self::lookup::{Found, look_up};
use self::target::{DotFiles, Target, location, mount_path};
use crate::proto::conditions::is_condition;
use crate::{Method, Reply, Request, Status};

const WORKERS: usize = 2;
/// How many requests may wait for the workers. Further ones get 503.
const WAITING: usize = 16_384;

/// The files under one directory, for a route to serve. No path leaves that directory, whether by
/// `..` or by a symbolic link.
///
/// It answers `GET` and `HEAD`, with index files, conditional requests and single ranges. Each loop
/// keeps the files that are in use, and a worker is asked only for what would block.
///
/// A file is served under one spelling of its path, and the others get 301 or 404. So a route can
/// guard part of the directory by testing [`Request::decoded_path`].
///
/// A file that is replaced or removed is noticed within one second, as is a swap of the directory or
/// of a link to it. The first file that a connection requests is always looked up afresh.
///
/// ```
/// use handbell::http::{Http, StaticFiles};
/// use handbell::testing::TestLoop;
///
/// let files = StaticFiles::new("src")?.mount("/source");
/// let client = TestLoop::new().connect(Http::new(move |request, reply| match request.path() {
///     "/" => reply.text("Hello, World!"),
///     _ => files.serve(request, reply.header("Cache-Control", "max-age=60")),
/// }));
/// client.send("DELETE /source/lib.rs HTTP/1.1\r\nHost: here\r\n\r\n");
/// assert!(client.take_text().starts_with("HTTP/1.1 405"));
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Answers
///
/// | Request | Answer |
/// |---|---|
/// | `GET` or `HEAD` for a regular file | 200, with `ETag`, `Last-Modified`, `Accept-Ranges` and `Content-Type` |
/// | A path that ends in a slash | That directory's `index.html`. Directories are never listed. |
/// | Another spelling, such as `/%61` for `/a` or `/index.html` for `/` | 301 to the file's one path, with the query |
/// | A directory that has an index, without its slash | 301 to the path with the slash, with the query |
/// | `If-None-Match`, `If-Modified-Since` | 304 if the client's copy is current |
/// | `If-Match`, `If-Unmodified-Since` | 412 if the file has changed |
/// | `GET` with one range | 206, or 416 if it starts past the end |
/// | Several ranges, a malformed one, or one for an empty file | 200, with the whole file |
/// | An `If-Range` that does not match | 200, with the whole file |
/// | Another method | 405 |
/// | A path outside the mount, or with `..` in it | 404 |
/// | A file that is missing or that the server may not read, a pipe or a device | 404 |
/// | A name that starts with a dot, such as `.env` or `.git`, except `.well-known` | 404, unless `dot_files(true)` is set |
/// | An I/O error while the file is opened or loaded | 500 |
/// | The directory cannot be opened, descriptors have run out, or the workers' queue is full | 503 |
///
/// The `Content-Type` goes by the extension, and text is declared as UTF-8. Symbolic links are followed only if
/// they are relative and stay inside the directory. The `ETag` of a file under 16 KiB is a hash of its contents.
/// That of a larger one comes from its inode, length and times, so it survives a restart, but differs between
/// machines. `Last-Modified` is when the inode last changed. A file that is written in place can be served half
/// written, or can reset a download.
///
/// # The cache
///
/// Each loop has one cache, outside the server's budget, of up to 4,096 paths, 8 MiB and 64 open files. A file under
/// 16 KiB is kept in memory, and a larger one is kept open. An entry that is unused for 10 s is dropped. If the
/// process runs out of descriptors, the loops close their cached files, and keep none open for 5 s. Up to 16,384
/// requests can wait for the workers.
///
/// Only the first 1 MiB of a large file is brought into the page cache beforehand. The rest relies on the kernel's
/// read-ahead, so the loop can still wait for a slow disk, as with `send_file`.
#[derive(Clone, Debug)]
pub struct StaticFiles {
    /// Clones share this, and so share the loops' cached files. A change of settings replaces it.
    id: SiteId,
    root: Arc<FileRoot>,
    workers: WorkerPool,
    /// Empty, or a path that starts with a slash and does not end with one.
    prefix: Arc<str>,
    dot_files: DotFiles,
}

impl StaticFiles {
    /// Serves `root` at `/`. This starts two worker threads, so make one value and clone it.
    ///
    /// # Errors
    /// If `root` is not a directory that can be opened, or a thread cannot be started.
    pub fn new(root: impl AsRef<Path>) -> io::Result<Self> {
        let path = root.as_ref();
        let root = FileRoot::new(path)
            .map_err(|error| explain(format!("cannot serve {}", path.display()), error))?;
        Ok(Self {
            id: SiteId::new(),
            root: Arc::new(root),
            workers: WorkerPool::new(WORKERS, WAITING)?,
            prefix: "".into(),
            dot_files: DotFiles::Hidden,
        })
    }

    /// Serves the directory under `prefix`, such as `/assets`. The slashes at its ends are optional,
    /// and so is percent-encoding.
    #[must_use]
    pub fn mount(self, prefix: &str) -> Self {
        Self { id: SiteId::new(), prefix: mount_path(prefix).into(), ..self }
    }

    /// Whether to serve paths in which a name starts with a dot, such as `.env` and `.git/config`.
    /// By default they get 404, except for `.well-known`.
    #[must_use]
    pub fn dot_files(self, serve: bool) -> Self {
        let dot_files = if serve { DotFiles::Served } else { DotFiles::Hidden };
        Self { id: SiteId::new(), dot_files, ..self }
    }

    /// Answers `request`. A path outside the [mount](Self::mount) gets 404, so this can be a route's
    /// last case.
    ///
    /// Headers that are set on `reply` go out in place of any with the same name. Those that
    /// describe the file, such as `Content-Type` and a `Cache-Control` that lets it be cached, are
    /// left off a redirect or an error.
    pub fn serve(&self, request: &Request, mut reply: Reply) {
        let (path, is_read) =
            (request.path(), matches!(request.method(), Method::GET | Method::HEAD));
        let cache = Cache::of(reply.context());
        let now = reply.context().now();
        // The cache has a file only under its URL, so a path that is found there needs no checks.
        let known = match cache.get(self.id, path, now) {
            // Whoever changes a file and then connects expects to see the change.
            Some(Cached::Fresh(resource)) if is_read && reply.has_looked_up_file() => {
                return resource.answer(conditions(request), reply);
            }
            Some(Cached::Fresh(resource) | Cached::Stale(resource)) => Some(resource),
            None => None,
        };
        let Some(target) = Target::parse(path, &self.prefix, self.dot_files) else {
            return reply.without_content_headers().error(Status::NOT_FOUND);
        };
        if !is_read {
            let reply = reply.without_content_headers().header("Allow", "GET, HEAD");
            return reply.error(Status::METHOD_NOT_ALLOWED);
        }
        // The route has yet to allow that URL, so the redirect does not show whether the file exists.
        if target.url() != path {
            let location = location(target.url(), request.query());
            let reply = reply.without_content_headers().header("Location", location);
            return reply.error(Status::MOVED_PERMANENTLY);
        }

        reply.note_file_look_up();
        let attempt = || look_up(&self.root, &target, known.clone(), Blocking::Forbidden);
        let mut outcome = attempt();
        if matches!(outcome, Err(FileError::NoDescriptor)) && cache.release_descriptors(now) {
            outcome = attempt();
        }
        let key = Key::new(self.id, path, now);
        let with_slash = || location(&format!("{path}/"), request.query());
        if !matches!(outcome, Err(FileError::WouldBlock)) {
            return finish(outcome, key, conditions(request), with_slash, reply);
        }

        let copy = |(name, value): (&str, &[u8])| (name.to_owned(), value.to_owned());
        let conditions: Vec<_> = conditions(request).map(copy).collect();
        let (root, location) = (self.root.clone(), with_slash());
        reply.offload(
            &self.workers,
            move || look_up(&root, &target, known, Blocking::Allowed),
            move |outcome, reply| {
                let conditions = conditions.iter().map(|(name, value)| (&**name, &**value));
                finish(outcome, key, conditions, || location, reply);
            },
        );
    }
}

/// The headers that decide which answer a file gets. Only `GET` has ranges.
fn conditions<'a>(request: &Request<'a>) -> impl Iterator<Item = (&'a str, &'a [u8])> + use<'a> {
    let is_get = request.method() == Method::GET;
    request.headers().filter(move |(name, _)| {
        is_condition(name) && (is_get || !name.eq_ignore_ascii_case("range"))
    })
}

/// Records the outcome of a look-up in the loop's cache, and answers with it.
fn finish<'a>(
    outcome: Result<Found, FileError>,
    key: Key,
    conditions: impl Iterator<Item = (&'a str, &'a [u8])>,
    location: impl FnOnce() -> String,
    mut reply: Reply,
) {
    let cache = Cache::of(reply.context());
    if let Ok(Found::File(resource)) = outcome {
        cache.insert(reply.context(), key, &resource);
        return resource.answer(conditions, reply);
    }
    cache.remove(&key);
    let mut reply = reply.without_content_headers();
    let status = match outcome {
        Ok(_) => return reply.header("Location", location()).error(Status::MOVED_PERMANENTLY),
        Err(FileError::NotFound) => Status::NOT_FOUND,
        // The root may be missing for a moment during a deploy. A cache could keep a 404, but not a 503.
        Err(FileError::Unavailable | FileError::WouldBlock) => Status::SERVICE_UNAVAILABLE,
        Err(FileError::NoDescriptor) => {
            SpareDescriptors::reclaim(reply.context());
            Status::SERVICE_UNAVAILABLE
        }
        Err(FileError::Failed(error)) => {
            if cache.may_warn(reply.context().now()) {
                log::warn!("cannot read the file for {:?}: {error}", key.path());
            }
            Status::INTERNAL_SERVER_ERROR
        }
    };
    reply.error(status);
}
