//! Writes Redis's replies, in the version of the protocol that the client chose.

use handbell::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Protocol {
    Resp2 = 2,
    Resp3 = 3,
}

/// What `HELLO` reports and sets for one client.
#[derive(Serialize, Deserialize)]
pub struct Session {
    pub id: u64,
    pub protocol: Protocol,
}

/// Sends replies to one client.
pub struct Replies<'a, 'c> {
    pub conn: &'a mut TcpConnection<'c>,
    pub session: &'a mut Session,
}

impl Replies<'_, '_> {
    /// A line of one byte that gives the type, and a number.
    fn header(&mut self, kind: u8, value: impl itoa::Integer) {
        let mut digits = itoa::Buffer::new();
        let digits = digits.format(value).as_bytes();
        let mut line = [kind; 24];
        line[1..][..digits.len()].copy_from_slice(digits);
        line[1 + digits.len()..][..2].copy_from_slice(b"\r\n");
        self.conn.send(&line[..digits.len() + 3]);
    }

    pub fn integer(&mut self, value: impl itoa::Integer) {
        self.header(b':', value);
    }

    /// Starts an array. Its elements are the next `len` replies.
    pub fn array(&mut self, len: usize) {
        self.header(b'*', len);
    }

    /// Starts a map, whose keys and values follow in turn. RESP2 has only arrays.
    pub fn map(&mut self, pairs: usize) {
        match self.session.protocol {
            Protocol::Resp2 => self.array(2 * pairs),
            Protocol::Resp3 => self.header(b'%', pairs),
        }
    }

    pub fn null(&mut self) {
        self.conn.send(match self.session.protocol {
            Protocol::Resp2 => "$-1\r\n",
            Protocol::Resp3 => "_\r\n",
        });
    }

    /// A stored value, which is shared and not copied, or null.
    pub fn value(&mut self, value: Option<&Payload>) {
        let Some(value) = value else { return self.null() };
        self.header(b'$', value.len());
        self.conn.send_shared(value);
        self.conn.send("\r\n");
    }

    pub fn string(&mut self, bytes: impl AsRef<[u8]>) {
        self.value(Some(&Payload::copy_from(bytes.as_ref())));
    }

    /// Text for a person to read, which RESP3 marks as such.
    pub fn verbatim(&mut self, text: &str) {
        match self.session.protocol {
            Protocol::Resp2 => self.string(text),
            Protocol::Resp3 => {
                self.header(b'=', "txt:".len() + text.len());
                self.conn.send(format!("txt:{text}\r\n"));
            }
        }
    }

    /// The error's code is `ERR`, unless `text` starts with a dash and a code of its own. The text
    /// may quote the client, so its line breaks become spaces.
    pub fn error(&mut self, text: &[u8]) {
        let code = if text.starts_with(b"-") { "" } else { "-ERR " };
        let flat = text.iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte });
        self.conn.send_owned(code.bytes().chain(flat).chain(*b"\r\n").collect::<Vec<_>>());
    }
}
