//! `Oneshot`: carries one value from a callback to a task on the same loop.

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

pub(crate) struct Oneshot<T> {
    value: Cell<Option<T>>,
    waker: Cell<Option<Waker>>,
}

impl<T> Oneshot<T> {
    pub fn new() -> Rc<Self> {
        Rc::new(Self { value: Cell::new(None), waker: Cell::new(None) })
    }

    pub fn send(&self, value: T) {
        self.value.set(Some(value));
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    pub fn receive(&self) -> impl Future<Output = T> {
        poll_fn(|task| match self.value.take() {
            Some(value) => Poll::Ready(value),
            None => {
                let same = self.waker.take().filter(|waker| waker.will_wake(task.waker()));
                self.waker.set(same.or_else(|| Some(task.waker().clone())));
                Poll::Pending
            }
        })
    }
}
