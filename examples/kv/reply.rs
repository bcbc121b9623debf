//! Writes Redis's replies.

use handbell::prelude::*;

/// `kind` is `:` for an integer, `*` for an array's length, or `$` for a string's.
pub fn number(conn: &mut TcpConnection, kind: u8, value: impl itoa::Integer) {
    let mut digits = itoa::Buffer::new();
    let digits = digits.format(value).as_bytes();
    let mut line = [kind; 24];
    line[1..][..digits.len()].copy_from_slice(digits);
    line[1 + digits.len()..][..2].copy_from_slice(b"\r\n");
    conn.send(&line[..digits.len() + 3]);
}

pub fn bulk(conn: &mut TcpConnection, value: Option<&Payload>) {
    let Some(value) = value else { return conn.send("$-1\r\n") };
    number(conn, b'$', value.len());
    conn.send_shared(value);
    conn.send("\r\n");
}

/// The text may quote the client, so its line breaks become spaces.
pub fn error(conn: &mut TcpConnection, text: &[u8]) {
    let flat = text.iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte });
    conn.send_owned(b"-ERR ".iter().copied().chain(flat).chain(*b"\r\n").collect::<Vec<_>>());
}
