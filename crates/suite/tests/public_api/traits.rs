//! The two traits, the conversions that are generic, and the prelude.

use super::*;

/// Implements only what it must.
struct Least;

impl Handler for Least {
    fn on_message(&mut self, _: &mut TcpConnection, _: &mut (), _: &mut Input) -> io::Result<()> {
        Ok(())
    }
}

/// Implements every callback, and is not `Send`.
struct Most(Rc<()>);

macro_rules! callbacks {
    ($($name:ident($($kind:ty)?);)*) => {$(
        fn $name(&mut self, _: &mut TcpConnection, _: &mut S $(, _: $kind)?) -> io::Result<()> {
            Ok(())
        }
    )*};
}

impl<S> Handler<S> for Most {
    callbacks! {
        on_open();
        on_message(&mut Input);
        on_eof(&mut Input);
        on_high_water();
        on_write_complete();
        on_timer(TimerKey);
        on_notify(Box<dyn Any>);
        on_idle();
        on_shutdown();
    }

    fn on_close(&mut self, _: &mut TcpConnection, _: &mut S, _: &CloseReason) {}
}

implements!(Box<dyn Handler<u8>>: Handler<u8>);
implements!(WithState<Most, Rc<()>>: Handler);
methods! { handler, Handler:
    fn with_state[H: Handler<S>, S](this: H, state: &LoopState<S>) -> WithState<H, S>;
}
methods! { context_ext, ContextExt:
    fn connection(this: &mut Context, id: ConnId) -> Option<TcpConnection<'_>>;
    fn connect(this: &mut Context, target: impl Into<Connector>, handler: impl Handler + 'static) -> ConnId;
}

implements!(io::Error: From<CloseReason> + From<ConnClosed> + From<LoopClosed> + From<WorkerError>);
implements!(Backend: FromStr<Err = UnknownBackend>);

fn any_endpoint(endpoint: impl Into<Endpoint> + Clone) -> (Acceptor, Connector) {
    (Acceptor::from(endpoint.clone()), Connector::from(endpoint))
}

const KEY: u32 = TimerKey(0).0;
const STATUS: u16 = Status::new(200).unwrap().code();

#[allow(unused_imports, reason = "the names are the point")]
mod prelude {
    use handbell::prelude::{
        CloseKind, CloseReason, ConnHandle, ConnId, Context, ContextExt, EventLoop,
        EventLoopThreadPool, Handler, Input, Limits, LoopState, Payload, TcpConnection, TcpServer,
        TimerKey, io,
    };
}
