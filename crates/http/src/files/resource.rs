//! `Resource`: one version of a file, ready to be sent.

use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::SystemTime;

use handbell_core::driver::{Blocking, FileError, prefetch, read_file};
use handbell_net::Payload;

use super::target::Target;
use super::version::{Version, etag};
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
    /// `now` is a time from before `metadata` was read.
    pub fn load(
        file: File,
        metadata: &Metadata,
        now: SystemTime,
        target: &Target,
        blocking: Blocking,
    ) -> Result<Self, FileError> {
        let version = Version::of(metadata);
        let (etag, len, content) = if metadata.len() < LARGE {
            let mut bytes = vec![0; metadata.len() as usize];
            let len = read_file(&file, &mut bytes, 0, blocking)?;
            bytes.truncate(len);
            (etag(&bytes), len as u64, Content::Memory(bytes.into()))
        } else {
            prefetch(&file, metadata.len().min(PREFETCH), blocking)?;
            (etag(&version), metadata.len(), Content::Open(Arc::new(file)))
        };
        let first = format!("Content-Type: {}\r\nAccept-Ranges: bytes\r\n", target.content_type());
        let last_modified = version.last_modified(now);
        Ok(Self {
            content,
            lines: format!("{first}ETag: {etag}\r\nLast-Modified: {last_modified}\r\n"),
            validator_lines: first.len(),
            validators: Validators { etag, modified: version.date(), len },
            device: metadata.dev(),
            is_reusable: version.is_settled(now) && len == metadata.len(),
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
                reply.without_content_headers().error(Status::PRECONDITION_FAILED);
            }
            Verdict::RangeNotSatisfiable => {
                let reply = reply
                    .without_content_headers()
                    .header("Content-Range", format!("bytes */{len}"));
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
            Content::Open(file) => reply.file(file.clone(), range),
        }
    }
}
