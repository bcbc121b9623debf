//! A chat room whose members are on several threads. Run `chat [ADDRESS] [THREADS]`, and then
//! `nc 127.0.0.1 2008` in two terminals.

use std::{env, error::Error, time::Duration};

use handbell::Framing;
use handbell::prelude::*;
use handbell::topics::Topics;

const ROOM: &str = "room";

struct Member {
    topics: Topics,
}

impl Handler for Member {
    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        conn.set_framing(Framing::LINES);
        conn.subscribe(&self.topics, ROOM);
        conn.send_message("* welcome");
        Ok(())
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        while let Some(line) = input.take_line(4096)? {
            // Control characters could steer the others' terminals.
            let text = String::from_utf8_lossy(line).replace(char::is_control, " ");
            self.topics.publish_except(ROOM, format!("{}: {text}", conn.peer_addr()), conn.id())?;
        }
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    env_logger::init();
    let address = env::args().nth(1).unwrap_or("127.0.0.1:2008".into());
    let threads = env::args().nth(2).map_or(Ok(2), |text| text.parse());

    let topics = Topics::new();
    TcpServer::builder()
        .threads(threads.or(Err("THREADS must be a number"))?)
        .listen(address, move |_| Member { topics: topics.clone() })
        .on_started(|server, _| println!("listening on {}", server.local_addr()))
        .shutdown_on_signals(Duration::from_secs(10))
        .run()
        .map_err(|error| error.to_string().into())
}
