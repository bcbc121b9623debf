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

impl Token {
    #[inline]
    pub(crate) fn is_channel(self) -> bool {
        self.0 & CHANNEL != 0
    }

    /// The key that the driver gave along with its socket.
    #[inline]
    pub fn key(self) -> Key {
        KeyData::from_ffi(self.0).into()
    }
}

impl Source {
    pub fn token(self) -> Token {
        Token(match self {
            Self::Driver(key) => key.data().as_ffi(),
            Self::Channel(key) => key.data().as_ffi() | CHANNEL,
        })
    }

    pub fn of(token: Token) -> Self {
        let key = Token(token.0 & !CHANNEL).key();
        if token.is_channel() { Self::Channel(key) } else { Self::Driver(key) }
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
