//! Writes server-sent events, as the HTML standard defines them.

/// A comment, which clients ignore.
pub(crate) const HEARTBEAT: &str = ":\n\n";

/// Appends one event to `wire`. Whatever the arguments hold, a client reads exactly one event.
pub(crate) fn encode(name: Option<&str>, id: Option<&str>, data: &str, wire: &mut Vec<u8>) {
    let sanitize = |byte: u8| if byte.is_ascii_control() { b' ' } else { byte };
    for (field, value) in [("event: ", name), ("id: ", id)] {
        if let Some(value) = value {
            wire.extend(field.bytes().chain(value.bytes().map(sanitize)).chain(*b"\n"));
        }
    }
    // A client ends a line at CRLF, at CR and at LF.
    for line in data.split("\r\n").flat_map(|part| part.split(['\r', '\n'])) {
        wire.extend_from_slice(b"data: ");
        wire.extend_from_slice(line.as_bytes());
        wire.push(b'\n');
    }
    wire.push(b'\n');
}
