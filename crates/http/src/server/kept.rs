//! Carries the values of `Http::keep` over to the handler of an upgraded connection.

use std::any::Any;
use std::{io, mem};

use handbell_net::{CloseReason, Handler, Input, TcpConnection, TimerKey};

use super::exchange::Exchange;

/// Hands the connection to `handler`, along with any values that are kept for it.
pub(crate) fn hand_over(
    conn: &mut TcpConnection,
    exchange: &mut Exchange,
    handler: impl Handler + 'static,
) {
    match exchange.extras.as_mut().map(|extras| mem::take(&mut extras.kept)) {
        Some(kept) if !kept.is_empty() => {
            conn.hand_over(Keeping { handler: Box::new(handler), _kept: kept });
        }
        _ => conn.hand_over(handler),
    }
}

struct Keeping {
    handler: Box<dyn Handler>,
    _kept: Vec<Box<dyn Any>>,
}

macro_rules! forward {
    ($($callback:ident($($argument:ident: $type:ty)?) -> $result:ty;)*) => {$(
        fn $callback(&mut self, conn: &mut TcpConnection, _: &mut () $(, $argument: $type)?) -> $result {
            self.handler.$callback(conn, &mut () $(, $argument)?)
        }
    )*};
}

impl Handler for Keeping {
    forward! {
        on_open() -> io::Result<()>;
        on_message(input: &mut Input) -> io::Result<()>;
        on_eof(input: &mut Input) -> io::Result<()>;
        on_high_water() -> io::Result<()>;
        on_write_complete() -> io::Result<()>;
        on_timer(key: TimerKey) -> io::Result<()>;
        on_notify(value: Box<dyn Any>) -> io::Result<()>;
        on_idle() -> io::Result<()>;
        on_shutdown() -> io::Result<()>;
        on_closing(reason: &CloseReason) -> ();
        on_close(reason: &CloseReason) -> ();
    }

    fn save(&self) -> Option<Vec<u8>> {
        self.handler.save()
    }

    fn restore(&mut self, saved: &[u8]) -> io::Result<()> {
        self.handler.restore(saved)
    }
}
