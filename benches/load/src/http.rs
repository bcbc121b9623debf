//! Counts and checks the replies to HTTP hello.

use anyhow::{Context, Result, ensure};

use crate::connect::{excerpt, same};

/// The floor counts requests by the letter `G`, so this holds exactly one.
pub const REQUEST: &[u8] = b"GET /plaintext HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n";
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
    let text = str::from_utf8(head).context("the head is not text")?.to_ascii_lowercase();
    ensure!(text.starts_with("http/1.1 200 "), "the status is not 200 in {}", excerpt(head));
    for field in
        [&format!("content-length: {}\r\n", BODY.len()), "content-type: text/plain", "date: "]
    {
        ensure!(text.contains(&format!("\r\n{field}")), "no {field:?} in {}", excerpt(head));
    }
    let Some(body) = rest.get(..BODY.len()) else { return Ok(None) };
    same(body, BODY)?;
    Ok(Some(&bytes[..head.len() + body.len()]))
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
