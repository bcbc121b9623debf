//! `Resource`: one version of a file, ready to be sent.

use std::fs::{File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use handbell_core::driver::{Blocking, FileError, prefetch, read_file};
use handbell_net::Payload;
use httpdate::HttpDate;

use super::target::Target;
use crate::proto::conditions::{Validators, Verdict, evaluate};
use crate::{Reply, Status};

/// A shorter file is kept in memory. From this size a shared payload needs a lock, and `sendfile`
/// costs less than the copy.
const LARGE: u64 = 16 << 10;
/// Up to this size, a copy behind the head costs less than a send that gathers two pieces.
const WORTH_COPYING: usize = 4 << 10;
/// How much of a large file is in the page cache before the loop starts to send it. The kernel reads
/// ahead from there.
const PREFETCH: u64 = 1 << 20;
/// The coarsest step in which file systems keep times. A file that is written twice within one step
/// can have the same times after both writes.
const TIME_STEP: Duration = Duration::from_secs(2);

/// What changes when a file is written or replaced.
#[derive(Hash, PartialEq)]
struct Version {
    inode: u64,
    len: u64,
    modified: (i64, i64),
    /// Unlike `modified`, this is not a time that a copy can keep or that a build can set.
    changed: (i64, i64),
}

impl Version {
    fn of(metadata: &Metadata) -> Self {
        Self {
            inode: metadata.ino(),
            len: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    fn etag(&self) -> String {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        format!("\"{:016x}\"", hasher.finish())
    }

    /// Whether any write after `now` is sure to make another version.
    fn is_settled(&self, now: SystemTime) -> bool {
        let now = now.duration_since(UNIX_EPOCH).unwrap_or_default();
        self.changed.0 < now.saturating_sub(TIME_STEP).as_secs() as i64
    }
}

enum Content {
    Memory(Payload),
    Open(Arc<File>),
}

pub(super) struct Resource {
    content: Content,
    validators: Validators,
    /// The header lines of a 200 or 206. A 304 has those from `validator_lines` on.
    lines: String,
    validator_lines: usize,
    device: u64,
    version: Version,
    /// Whether this can be used again if the file is found to have the same version.
    is_reusable: bool,
}

impl Resource {
    pub fn load(
        file: File,
        metadata: &Metadata,
        target: &Target,
        blocking: Blocking,
    ) -> Result<Self, FileError> {
        let (now, version) = (SystemTime::now(), Version::of(metadata));
        let (content, len) = if version.len < LARGE {
            let mut bytes = vec![0; version.len as usize];
            let len = read_file(&file, &mut bytes, 0, blocking)?;
            bytes.truncate(len);
            (Content::Memory(bytes.into()), len as u64)
        } else {
            prefetch(&file, version.len.min(PREFETCH), blocking)?;
            (Content::Open(Arc::new(file)), version.len)
        };
        // RFC 9110 section 8.8.2.1 forbids a time in the future.
        let written = metadata.modified().unwrap_or(now);
        let (etag, modified) = (version.etag(), HttpDate::from(written.min(now).max(UNIX_EPOCH)));
        let first = format!("Content-Type: {}\r\nAccept-Ranges: bytes\r\n", target.content_type());
        // An open file gives its present bytes, but a copy may miss a write that changed no time.
        let is_exact = matches!(content, Content::Open(_)) || version.is_settled(now);
        Ok(Self {
            content,
            lines: format!("{first}ETag: {etag}\r\nLast-Modified: {modified}\r\n"),
            validator_lines: first.len(),
            validators: Validators { etag, modified, len },
            device: metadata.dev(),
            is_reusable: is_exact && len == version.len && written <= now,
            version,
        })
    }

    /// Whether this still stands for the file that has `metadata`.
    pub fn is_current(&self, metadata: &Metadata) -> bool {
        self.is_reusable && self.device == metadata.dev() && self.version == Version::of(metadata)
    }

    /// Whether the open file has been written, so that its bytes do not go with these headers.
    pub fn was_rewritten(&self) -> bool {
        let Content::Open(file) = &self.content else { return false };
        !file.metadata().is_ok_and(|metadata| self.version == Version::of(&metadata))
    }

    #[inline]
    pub fn has_descriptor(&self) -> bool {
        matches!(self.content, Content::Open(_))
    }

    /// The memory that it keeps allocated.
    pub fn memory(&self) -> usize {
        let content = if let Content::Memory(bytes) = &self.content { bytes.len() } else { 0 };
        size_of::<Self>() + self.lines.capacity() + self.validators.etag.capacity() + content
    }

    /// Answers a `GET` or `HEAD` that has these conditional headers.
    pub fn answer<'a>(&self, conditions: impl Iterator<Item = (&'a str, &'a [u8])>, reply: Reply) {
        let len = self.validators.len;
        match evaluate(conditions, &self.validators) {
            Verdict::Whole => self.send(0..len, reply.status(Status::OK)),
            Verdict::Part(range) => {
                let part = format!("bytes {}-{}/{len}", range.start, range.end - 1);
                let reply = reply.status(Status::PARTIAL_CONTENT).header("Content-Range", part);
                self.send(range, reply);
            }
            Verdict::NotModified => {
                let reply = reply.or_header_lines(&self.lines.as_bytes()[self.validator_lines..]);
                reply.status(Status::NOT_MODIFIED).body("");
            }
            Verdict::PreconditionFailed => {
                reply.without_headers().error(Status::PRECONDITION_FAILED);
            }
            Verdict::RangeNotSatisfiable => {
                let reply =
                    reply.without_headers().header("Content-Range", format!("bytes */{len}"));
                reply.error(Status::RANGE_NOT_SATISFIABLE);
            }
        }
    }

    fn send(&self, range: Range<u64>, reply: Reply) {
        let reply = reply.or_header_lines(self.lines.as_bytes());
        match &self.content {
            Content::Memory(bytes) => match &bytes[range.start as usize..range.end as usize] {
                all if all.len() == bytes.len() && all.len() > WORTH_COPYING => {
                    reply.payload(bytes)
                }
                part => reply.body(part),
            },
            Content::Open(file) => reply.shared_file(file, range),
        }
    }
}
