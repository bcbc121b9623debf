//! A closure that runs once, and is stored in place if it is small. For a post or a timer, an
//! allocation would cost more than all the rest.

use smallbox::SmallBox;

/// Wraps `$closure` for a `SmallBox` of `dyn FnMut`, since an unsized `FnOnce` can be called only
/// in a real `Box`.
macro_rules! once {
    ($closure:expr) => {{
        let mut closure = Some($closure);
        smallbox::smallbox!(move |cx: &mut _| closure.take().expect("it runs once")(cx))
    }};
}
pub(crate) use once;

pub(crate) type Functor<C> = SmallBox<dyn FnMut(&mut C) + Send, smallbox::space::S4>;
pub(crate) type TimerCallback<C> = SmallBox<dyn FnMut(&mut C), smallbox::space::S2>;
