//! Keeps a loop's emptied buffers for the next connection that needs one, so that an idle
//! connection holds none and a message allocates none.

/// A buffer that can be used again.
pub(crate) trait Reusable: Default {
    /// Empties it, and returns the memory that it still holds.
    fn reset(&mut self) -> usize;
}

/// The most memory that one pool keeps.
const CAPACITY: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Pool<T> {
    spare: Vec<(Box<T>, usize)>,
    held: usize,
}

impl<T: Reusable> Pool<T> {
    #[inline]
    pub fn take(&mut self) -> Box<T> {
        let Some((buffer, size)) = self.spare.pop() else { return Box::default() };
        self.held -= size;
        buffer
    }

    /// Frees the spare buffers.
    pub fn clear(&mut self) {
        *self = Self::default();
    }

    #[inline(always)]
    pub fn give(&mut self, mut buffer: Box<T>) {
        let size = buffer.reset() + size_of::<T>();
        if self.held + size <= CAPACITY {
            self.held += size;
            self.spare.push((buffer, size));
        }
    }
}
