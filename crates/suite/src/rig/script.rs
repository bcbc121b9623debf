//! A handler whose callbacks all go to one closure.

use std::any::Any;

use handbell::prelude::*;

#[derive(Debug)]
pub enum On<'a, 'b> {
    Open,
    Message(&'a mut Input<'b>),
    Eof,
    HighWater,
    WriteComplete,
    Timer(TimerKey),
    Notify(Box<dyn Any>),
    Idle,
    Shutdown,
    Close(&'a CloseReason),
}

pub struct Script<F>(F);

impl<F: FnMut(On, &mut TcpConnection) -> io::Result<()>> Script<F> {
    pub fn new(script: F) -> Self {
        Self(script)
    }
}

/// Echoes, and does what a handler does by default. Scripts end with this for what they leave out.
pub fn echo(on: On, conn: &mut TcpConnection) -> io::Result<()> {
    match on {
        On::Message(input) => conn.send(input.take_all()),
        On::Eof | On::Shutdown => conn.close(),
        On::Idle => conn.close_as_idle(),
        _ => {}
    }
    Ok(())
}

macro_rules! forward {
    ($($callback:ident($($argument:ident: $type:ty)?) => $on:expr;)*) => {$(
        fn $callback(&mut self, conn: &mut TcpConnection, _: &mut () $(, $argument: $type)?) -> io::Result<()> {
            self.0($on, conn)
        }
    )*};
}

impl<F: FnMut(On, &mut TcpConnection) -> io::Result<()>> Handler for Script<F> {
    forward! {
        on_open() => On::Open;
        on_message(input: &mut Input) => On::Message(input);
        on_eof(_input: &mut Input) => On::Eof;
        on_high_water() => On::HighWater;
        on_write_complete() => On::WriteComplete;
        on_timer(key: TimerKey) => On::Timer(key);
        on_notify(value: Box<dyn Any>) => On::Notify(value);
        on_idle() => On::Idle;
        on_shutdown() => On::Shutdown;
    }

    fn on_close(&mut self, conn: &mut TcpConnection, _: &mut (), reason: &CloseReason) {
        self.0(On::Close(reason), conn).unwrap();
    }
}
