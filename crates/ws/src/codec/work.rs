//! `Work`: what a callback has done beyond reading its input, counted in bytes.

/// A callback stops inflating after this much, which is as much as one read can bring.
const STEP: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct Work {
    inflated: usize,
    /// The size of the messages that were put together from pieces, and given to the handler.
    assembled: usize,
}

impl Work {
    pub(super) fn add_inflated(&mut self, bytes: usize) {
        self.inflated += bytes;
    }

    pub(super) fn add_assembled(&mut self, bytes: usize) {
        self.assembled += bytes;
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.inflated + self.assembled
    }

    /// Whether the rest of the input should wait for another callback.
    #[inline]
    pub fn is_enough(&self) -> bool {
        self.inflated >= STEP
    }
}
