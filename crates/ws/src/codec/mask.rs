//! `Mask`: the key with which a client scrambles each payload.

use std::cell::RefCell;

/// How many keys one call to the system's generator makes.
const KEYS_PER_CALL: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Mask(pub [u8; 4]);

impl Mask {
    /// A key that nobody can predict, as RFC 6455 requires.
    pub fn random() -> Self {
        thread_local!(static KEYS: RefCell<Vec<[u8; 4]>> = const { RefCell::new(Vec::new()) });
        KEYS.with_borrow_mut(|keys| {
            if keys.is_empty() {
                keys.resize(KEYS_PER_CALL, [0; 4]);
                getrandom::fill(keys.as_flattened_mut()).expect("the system has random bytes");
            }
            Self(keys.pop().expect("there are keys"))
        })
    }

    /// The key for what follows the first `bytes` of the payload.
    pub fn after(mut self, bytes: usize) -> Self {
        self.0.rotate_left(bytes % 4);
        self
    }

    /// Copies `from` to `to`, which is as long, and masks or unmasks it on the way.
    #[inline]
    pub fn copy(self, from: &[u8], to: &mut [u8]) {
        let key: [u8; 16] = std::array::from_fn(|at| self.0[at % 4]);
        let ((blocks, tail), (to_blocks, to_tail)) = (from.as_chunks(), to.as_chunks_mut());
        for (to, block) in to_blocks.iter_mut().zip(blocks) {
            let block: [u8; 16] = *block;
            *to = std::array::from_fn::<_, 16, _>(|at| block[at] ^ key[at]);
        }
        for ((to, byte), key) in to_tail.iter_mut().zip(tail).zip(key) {
            *to = byte ^ key;
        }
    }

    /// As [`copy`](Self::copy), to the end of `to`.
    pub fn append(self, from: &[u8], to: &mut Vec<u8>) {
        let start = to.len();
        to.resize(start + from.len(), 0);
        self.copy(from, &mut to[start..]);
    }
}

#[test]
fn a_payload_can_be_unmasked_in_pieces() {
    // This is the example in section 5.7 of RFC 6455.
    let (mask, masked) = (Mask([0x37, 0xfa, 0x21, 0x3d]), [0x7f, 0x9f, 0x4d, 0x51, 0x58]);
    for cut in 0..=masked.len() {
        let mut plain = Vec::new();
        mask.append(&masked[..cut], &mut plain);
        mask.after(cut).append(&masked[cut..], &mut plain);
        assert_eq!(plain, b"Hello");
    }
}
