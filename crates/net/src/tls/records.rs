//! Follows where TLS records end, since rustls does not say how much of one it is holding.

/// A record's type, version and length.
const HEADER: usize = 5;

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
        while let [first, ..] = *wire {
            let taken = if self.passed < HEADER {
                // The length is the last two bytes of the header.
                self.body = self.body << 8 | u16::from(first);
                1
            } else {
                wire.len().min(HEADER + usize::from(self.body) - self.passed)
            };
            (self.passed, wire) = (self.passed + taken, &wire[taken..]);
            if self.passed == HEADER + usize::from(self.body) {
                self.passed = 0;
            }
        }
        self.passed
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
