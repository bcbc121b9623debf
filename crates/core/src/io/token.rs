//! The tokens by which a loop knows whose descriptor is ready.

use std::os::fd::RawFd;

use slotmap::{Key as _, KeyData};

use crate::readiness::{Ready, Trigger};
use crate::sys::{Token, Watch};

slotmap::new_key_type! {
    /// Names one entry of a table. It finds nothing once that entry is gone, even if the slot is in
    /// use again.
    pub struct Key;
}

/// Set in a channel's token. The low half of a key is its slot, and no table has 2³¹ slots.
const CHANNEL: u64 = 1 << 31;

/// The owner of a descriptor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Source {
    Driver(Key),
    Channel(Key),
}

impl Source {
    pub fn token(self) -> Token {
        Token(match self {
            Self::Driver(key) => key.data().as_ffi(),
            Self::Channel(key) => key.data().as_ffi() | CHANNEL,
        })
    }

    #[inline]
    pub fn of(Token(bits): Token) -> Self {
        let key = KeyData::from_ffi(bits & !CHANNEL).into();
        if bits & CHANNEL == 0 { Self::Driver(key) } else { Self::Channel(key) }
    }

    pub fn watch(self, fd: RawFd, interest: Ready, trigger: Trigger) -> Watch {
        Watch { fd, token: self.token(), interest, trigger }
    }
}

/// slotmap does not promise the layout of a key's bits.
#[test]
fn a_token_gives_back_its_source_as_slots_are_reused() {
    let mut table = slotmap::SlotMap::<Key, ()>::with_key();
    for round in 0..1000 {
        let key = table.insert(());
        for source in [Source::Driver(key), Source::Channel(key)] {
            assert_eq!(Source::of(source.token()), source);
        }
        if round % 3 > 0 {
            table.remove(key);
        }
    }
}
