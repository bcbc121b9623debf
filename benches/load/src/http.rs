//! Counts and checks the replies to HTTP hello.

use anyhow::{Context, Result, ensure};

use crate::connect::{excerpt, same};

/// The floor counts requests by the letter `G`, so this holds exactly one.
pub const REQUEST: &[u8] = b"GET /plaintext HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n";
/// The same request, with the 12 headers that a browser sends.
pub const BROWSER_REQUEST: &[u8] = b"GET /plaintext HTTP/1.1\r\n\
    Host: localhost\r\n\
    Connection: keep-alive\r\n\
    Upgrade-Insecure-Requests: 1\r\n\
    User-Agent: Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0\r\n\
    Accept: text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8\r\n\
    Accept-Encoding: gzip, deflate, br, zstd\r\n\
    Accept-Language: en-US,en;q=0.5\r\n\
    Sec-Fetch-Dest: document\r\n\
    Sec-Fetch-Mode: navigate\r\n\
    Sec-Fetch-Site: none\r\n\
    Sec-Fetch-User: ?1\r\n\
    Cookie: visitor=5f2b8c1e9d7a4036b1c8e2f4a6d90b37; theme=dark\r\n\r\n";
const BODY: &[u8] = b"Hello, World!";

#[derive(Default)]
pub struct Replies {
    /// The last reply that passed the full check. Until the date changes, the next ones equal it.
    approved: Vec<u8>,
    unfinished: Vec<u8>,
}

impl Replies {
    /// Returns how many replies `bytes` complete.
    pub fn receive(&mut self, bytes: &[u8]) -> Result<usize> {
        self.unfinished.extend_from_slice(bytes);
        let mut rest = self.unfinished.as_slice();
        let mut count = 0;
        while !rest.is_empty() {
            if self.approved.is_empty() || !rest.starts_with(&self.approved) {
                let Some(reply) = first_reply(rest)? else { break };
                reply.clone_into(&mut self.approved);
            }
            rest = &rest[self.approved.len()..];
            count += 1;
        }
        self.unfinished.drain(..self.unfinished.len() - rest.len());
        Ok(count)
    }
}

/// The reply at the start of `bytes`, checked, once all of it is there.
fn first_reply(bytes: &[u8]) -> Result<Option<&[u8]>> {
    let Some(blank_line) = memchr::memmem::find(bytes, b"\r\n\r\n") else { return Ok(None) };
    let (head, rest) = bytes.split_at(blank_line + 4);
    let length = format!("content-length: {}\r\n", BODY.len());
    check_head(head, &[&length, "content-type: text/plain", "date: "])?;
    let Some(body) = rest.get(..BODY.len()) else { return Ok(None) };
    same(body, BODY)?;
    Ok(Some(&bytes[..head.len() + body.len()]))
}

/// Checks that the status is 200, and that a line starts with each of `fields`, in lower case.
pub fn check_head(head: &[u8], fields: &[&str]) -> Result<()> {
    let text = str::from_utf8(head).context("the head is not text")?.to_ascii_lowercase();
    ensure!(text.starts_with("http/1.1 200 "), "the status is not 200 in {}", excerpt(head));
    for field in fields {
        ensure!(text.contains(&format!("\r\n{field}")), "no {field:?} in {}", excerpt(head));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "HTTP/1.1 200 OK\r\nDate: now\r\nContent-Length: 13\r\nContent-Type: text/plain\r\n\r\nHello, World!";

    #[test]
    fn replies_are_counted_however_they_are_cut() {
        let stream = [GOOD, GOOD, &GOOD.replace("now", "later")].concat();
        for size in 1..=stream.len() {
            let mut replies = Replies::default();
            assert_eq!(
                stream
                    .as_bytes()
                    .chunks(size)
                    .map(|piece| replies.receive(piece).unwrap())
                    .sum::<usize>(),
                3
            );
        }
    }

    #[test]
    fn a_wrong_reply_fails_even_after_a_right_one() {
        for (right, wrong) in
            [("200", "404"), ("13", "130"), ("World", "world"), ("Date", "Data"), ("plain", "html")]
        {
            let stream = [GOOD, &GOOD.replace(right, wrong)].concat();
            assert!(Replies::default().receive(stream.as_bytes()).is_err(), "{wrong}");
        }
    }
}
