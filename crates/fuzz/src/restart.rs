//! The check of the restart format's reader.
#[allow(dead_code, reason = "only the library greets")]
#[path = "../../net/src/restart/format.rs"]
mod format;

use format::{MAX_DESCRIPTORS, Message};

/// Reads frames, after the greeting if there is one, and returns how many came before an error.
/// Each message must come back the same when it is written and read again.
pub fn check(mut data: &[u8]) -> usize {
    let mut after_greeting = data;
    if format::read_greeting(&mut after_greeting).is_ok() {
        data = after_greeting;
    }
    let mut messages = 0;
    while let Ok((message, descriptors)) = Message::read_frame(&mut data) {
        assert!(descriptors == message.descriptors() && descriptors <= MAX_DESCRIPTORS);
        let frame = message.to_frame(descriptors).unwrap();
        assert_eq!(Message::read_frame(&mut &frame[..]).unwrap(), (message, descriptors));
        messages += 1;
    }
    messages
}
