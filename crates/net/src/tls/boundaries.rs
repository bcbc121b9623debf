//! Follows where TLS records end, since rustls does not say how much of one it is holding.

use super::record::HEADER;

#[derive(Default)]
pub(super) struct RecordCounter {
    /// How many bytes of the present record have passed, including its header.
    passed: usize,
    /// The length of its body, once the header has passed.
    body: u16,
}

impl RecordCounter {
    /// Takes the next bytes of the stream, and returns how many belong to an incomplete record.
    pub fn advance(&mut self, mut wire: &[u8]) -> usize {
        while !wire.is_empty() {
            self.take_part(&mut wire);
        }
        self.passed
    }

    /// Takes bytes from the front of `wire`, as far as the end of the present record.
    pub fn take_part<'a>(&mut self, wire: &mut &'a [u8]) -> &'a [u8] {
        let mut len = 0;
        while self.passed < HEADER
            && let Some(&byte) = wire.get(len)
        {
            // The length is the last two bytes of the header.
            self.body = self.body << 8 | u16::from(byte);
            (self.passed, len) = (self.passed + 1, len + 1);
        }
        if self.passed >= HEADER {
            let missing = HEADER + usize::from(self.body) - self.passed;
            let taken = missing.min(wire.len() - len);
            self.passed = if taken == missing { 0 } else { self.passed + taken };
            len += taken;
        }
        wire.split_off(..len).expect("no more was taken than there is")
    }
}

#[test]
fn the_incomplete_part_is_right_wherever_the_stream_is_cut() {
    let record = |len: u16| [&[23, 3, 3][..], &len.to_be_bytes(), &vec![9; len.into()]].concat();
    let stream = [record(300), record(0), record(2)].concat();
    for cut in 0..stream.len() {
        let mut counter = RecordCounter::default();
        let last_end = [0, 305, 310].into_iter().rfind(|&end| end <= cut).unwrap();
        assert_eq!(counter.advance(&stream[..cut]), cut - last_end);
        assert_eq!(counter.advance(&stream[cut..]), 0);
    }
}
