//! An echo server on handbell whose connections all subscribe to one topic, to weigh a subscription.

use handbell::prelude::*;
use handbell::topics::Topics;

use crate::listen::{Loops, announce};

struct Member(Topics);

impl Handler for Member {
    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        conn.subscribe(&self.0, "room");
        Ok(())
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        conn.send(input.take_all());
        Ok(())
    }
}

pub fn run(loops: Loops) -> anyhow::Result<()> {
    let topics = Topics::new();
    let builder = TcpServer::builder().listen(loops.address, move |_| Member(topics.clone()));
    Ok(builder.on_started(|server, _| announce(server.local_addr())).run()?)
}
