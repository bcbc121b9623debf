//! `AnyBox`: a boxed value of any type, which is cheap to downcast.
//!
//! `Box<dyn Any>` makes a virtual call to learn its type. A loop reaches its driver several times
//! for each message, so this keeps the type's id beside the pointer.

use std::any::{Any, TypeId};

pub(crate) struct AnyBox {
    /// Always the id of the type in `value`.
    type_id: TypeId,
    value: Box<dyn Any>,
}

impl AnyBox {
    pub fn new<T: Any>(value: T) -> Self {
        Self { type_id: TypeId::of::<T>(), value: Box::new(value) }
    }

    #[inline]
    pub fn is<T: Any>(&self) -> bool {
        self.type_id == TypeId::of::<T>()
    }

    #[inline]
    pub fn downcast_ref<T: Any>(&self) -> Option<&T> {
        // SAFETY: the value is a `T`, and is borrowed for as long as `self` is.
        self.is::<T>().then(|| unsafe { &*(&raw const *self.value).cast::<T>() })
    }

    #[inline]
    pub fn downcast_mut<T: Any>(&mut self) -> Option<&mut T> {
        // SAFETY: the value is a `T`, and is borrowed mutably for as long as `self` is.
        self.is::<T>().then(|| unsafe { &mut *(&raw mut *self.value).cast::<T>() })
    }
}

#[test]
fn only_the_stored_type_is_given_out() {
    let mut boxed = AnyBox::new(7u32);
    *boxed.downcast_mut::<u32>().unwrap() += 1;
    assert_eq!((boxed.downcast_ref::<u32>(), boxed.downcast_ref::<i32>()), (Some(&8), None));
}
