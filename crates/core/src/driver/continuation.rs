//! Lets another thread trigger a callback that stays on its loop, and so need not be `Send`.

use std::any::Any;
use std::marker::PhantomData;

use crate::slots::Key;
use crate::{Context, LoopHandle};

type Value = Option<Box<dyn Any + Send>>;

pub(crate) type Continuation = Box<dyn FnOnce(Value, &mut Context)>;

/// Keeps `callback` on the loop, and runs it exactly once: with the value that the completer is
/// given, or with `None` if the completer is dropped or the loop ends first.
pub fn continue_with<T: Send + 'static>(
    cx: &mut Context,
    callback: impl FnOnce(Option<T>, &mut Context) + 'static,
) -> (Key, Completer<T>) {
    let key = cx.continuations.insert(Box::new(|value, cx| {
        callback(value.map(|value| *value.downcast().expect("a completer has one type")), cx);
    }));
    (key, Completer { target: Some(cx.handle()), key, value: PhantomData })
}

/// The half of [`continue_with`] that travels.
#[derive(Debug)]
pub struct Completer<T> {
    target: Option<LoopHandle>,
    key: Key,
    value: PhantomData<fn(T)>,
}

impl<T: Send + 'static> Completer<T> {
    /// Sends `value` to the callback.
    pub fn complete(mut self, value: T) {
        self.post(Some(Box::new(value)));
    }
}

impl<T> Completer<T> {
    fn post(&mut self, value: Value) {
        let key = self.key;
        // A loop that has quit has run the callback already.
        let _ = self.target.take().map(|to| to.queue_in_loop(move |cx| cx.resume(key, value)));
    }
}

impl<T> Drop for Completer<T> {
    fn drop(&mut self) {
        self.post(None);
    }
}

impl Context {
    fn resume(&mut self, key: Key, value: Value) {
        if let Some(continuation) = self.continuations.remove(key) {
            continuation(value, self);
        }
    }

    pub(crate) fn abandon_continuations(&mut self) {
        let keys: Vec<_> = self.continuations.iter().map(|(key, _)| key).collect();
        for key in keys {
            self.contain("a functor", |cx| cx.resume(key, None));
        }
    }
}
