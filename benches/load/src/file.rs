//! A static file: what it holds, the request for it, and the check of the replies.

use std::sync::OnceLock;

use anyhow::{Result, ensure};

use crate::connect::same;
use crate::http;

const LARGEST: usize = 1 << 20;

/// Where the file of this size is, below the directory that the server has as `/`.
pub fn file_path(bytes: usize) -> String {
    format!("files/{bytes}.bin")
}

/// What the file of this size holds. It is at most 1 MiB.
pub fn file_content(bytes: usize) -> &'static [u8] {
    static CONTENT: OnceLock<Vec<u8>> = OnceLock::new();
    &CONTENT.get_or_init(|| (0..LARGEST).map(|at| (at % 251) as u8).collect())[..bytes]
}

pub(crate) fn request(bytes: usize) -> Vec<u8> {
    format!("GET /{} HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n", file_path(bytes)).into()
}

/// Checks the body as it comes, so that a large file is never stored.
pub(crate) struct Replies {
    content: &'static [u8],
    head: Vec<u8>,
    /// The last head that passed the full check. Until the date changes, the next ones equal it.
    approved: Vec<u8>,
    /// What is still to come of the present body. It is empty while a head is read.
    body: &'static [u8],
}

impl Replies {
    pub fn new(bytes: usize) -> Self {
        Self { content: file_content(bytes), head: Vec::new(), approved: Vec::new(), body: &[] }
    }

    /// Returns how many replies `bytes` complete.
    pub fn receive(&mut self, mut bytes: &[u8]) -> Result<usize> {
        let mut count = 0;
        while !bytes.is_empty() {
            if self.body.is_empty() {
                bytes = self.receive_head(bytes)?;
                continue;
            }
            let (part, rest) = bytes.split_at(bytes.len().min(self.body.len()));
            same(part, &self.body[..part.len()])?;
            (bytes, self.body) = (rest, &self.body[part.len()..]);
            count += usize::from(self.body.is_empty());
        }
        Ok(count)
    }

    /// Takes the bytes that belong to a head, and returns the others.
    fn receive_head<'a>(&mut self, bytes: &'a [u8]) -> Result<&'a [u8]> {
        const LONGEST: usize = 512;
        let before = self.head.len();
        self.head.extend_from_slice(&bytes[..bytes.len().min(LONGEST - before)]);
        let Some(blank_line) = memchr::memmem::find(&self.head, b"\r\n\r\n") else {
            ensure!(self.head.len() < LONGEST, "a head is longer than {LONGEST} bytes");
            return Ok(&[]);
        };
        let head = &self.head[..blank_line + 4];
        if head != self.approved {
            let length = format!("content-length: {}\r\n", self.content.len());
            http::check_head(head, &[&length, "content-type: ", "date: "])?;
            head.clone_into(&mut self.approved);
        }
        self.head.clear();
        self.body = self.content;
        Ok(&bytes[self.approved.len() - before..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(body: &[u8]) -> Vec<u8> {
        let head =
            "HTTP/1.1 200 OK\r\nDate: now\r\nContent-Length: 600\r\nContent-Type: a/b\r\n\r\n";
        [head.as_bytes(), body].concat()
    }

    #[test]
    fn replies_are_counted_however_they_are_cut() {
        let stream = reply(file_content(600)).repeat(3);
        for size in 1..=stream.len() {
            let mut replies = Replies::new(600);
            assert_eq!(
                stream.chunks(size).map(|it| replies.receive(it).unwrap()).sum::<usize>(),
                3
            );
        }
    }

    #[test]
    fn one_wrong_byte_fails() {
        let mut body = file_content(600).to_vec();
        body[599] ^= 1;
        assert!(Replies::new(600).receive(&reply(&body)).is_err());
    }
}
