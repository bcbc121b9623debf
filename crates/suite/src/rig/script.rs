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

impl<F: FnMut(On, &mut TcpConnection) -> io::Result<()>> Handler for Script<F> {
    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        self.0(On::Open, conn)
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        self.0(On::Message(input), conn)
    }

    fn on_eof(&mut self, conn: &mut TcpConnection, _: &mut (), _: &mut Input) -> io::Result<()> {
        self.0(On::Eof, conn)
    }

    fn on_high_water(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        self.0(On::HighWater, conn)
    }

    fn on_write_complete(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        self.0(On::WriteComplete, conn)
    }

    fn on_timer(&mut self, conn: &mut TcpConnection, _: &mut (), key: TimerKey) -> io::Result<()> {
        self.0(On::Timer(key), conn)
    }

    fn on_notify(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        value: Box<dyn Any>,
    ) -> io::Result<()> {
        self.0(On::Notify(value), conn)
    }

    fn on_idle(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        self.0(On::Idle, conn)
    }

    fn on_shutdown(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        self.0(On::Shutdown, conn)
    }

    fn on_close(&mut self, conn: &mut TcpConnection, _: &mut (), reason: &CloseReason) {
        self.0(On::Close(reason), conn).unwrap();
    }
}
