//! Boxes a value for `on_notify`. One that is a boxed `Any` already does not get a second box.

use std::any::Any;

/// Boxes a value that stays on its loop.
pub(crate) fn local(value: impl Any) -> Box<dyn Any> {
    match cast::<Box<dyn Any>, _>(value).map_err(cast_sendable) {
        Ok(boxed) => boxed,
        Err(Ok(boxed)) => boxed,
        Err(Err(value)) => Box::new(value),
    }
}

/// Boxes a value that goes through a mailbox.
pub(super) fn sendable(value: impl Any + Send) -> Box<dyn Any + Send> {
    cast_sendable(value).unwrap_or_else(|value| Box::new(value))
}

fn cast_sendable<T: Any>(value: T) -> Result<Box<dyn Any + Send>, T> {
    match cast::<Box<dyn Any + Send + Sync>, _>(value) {
        Ok(boxed) => Ok(boxed),
        Err(value) => cast(value),
    }
}

/// Gives `value` as a `U` if that is its type, and otherwise gives it back.
fn cast<U: Any, T: Any>(value: T) -> Result<U, T> {
    let mut slot = Some(value);
    let cast = (&mut slot as &mut dyn Any).downcast_mut::<Option<U>>().and_then(Option::take);
    cast.ok_or_else(|| slot.expect("only a cast takes it"))
}
