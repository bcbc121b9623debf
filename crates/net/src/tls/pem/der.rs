//! Reads enough DER to say what is wrong with a key or a certificate. Nothing is trusted because of
//! what this finds.

pub(super) const OBJECT_IDENTIFIER: u8 = 0x06;
pub(super) const SEQUENCE: u8 = 0x30;
/// The tag of the optional field `[0]`.
pub(super) const FIELD_0: u8 = 0xa0;
/// The tag of the optional field `[1]`.
pub(super) const FIELD_1: u8 = 0xa1;

/// One encoded value.
#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    pub tag: u8,
    pub contents: &'a [u8],
}

impl<'a> Value<'a> {
    /// The value at the start of `bytes`, if it is all there.
    pub fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        take(&mut bytes)
    }

    /// The values inside this one, up to the first that is malformed.
    pub fn fields(self) -> impl Iterator<Item = Value<'a>> {
        let mut rest = self.contents;
        std::iter::from_fn(move || take(&mut rest))
    }

    /// The value at `index` inside this one.
    pub fn field(self, index: usize) -> Option<Self> {
        self.fields().nth(index)
    }
}

/// Whether `bytes` is one whole sequence, with nothing missing and nothing after it.
pub(super) fn is_complete(mut bytes: &[u8]) -> bool {
    take(&mut bytes).is_some_and(|value| value.tag == SEQUENCE) && bytes.is_empty()
}

/// Removes one value from the front of `bytes`.
fn take<'a>(bytes: &mut &'a [u8]) -> Option<Value<'a>> {
    let (&[tag, first], rest) = bytes.split_first_chunk()?;
    let (len, rest) = match first {
        0..=0x7f => (usize::from(first), rest),
        // The low bits say how many bytes of length follow.
        0x81..=0x84 => {
            let (digits, rest) = rest.split_at_checked(usize::from(first & 0x7f))?;
            (digits.iter().fold(0, |len, &digit| len << 8 | usize::from(digit)), rest)
        }
        _ => return None,
    };
    let (contents, rest) = rest.split_at_checked(len)?;
    *bytes = rest;
    Some(Value { tag, contents })
}
