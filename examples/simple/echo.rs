//! Sends back whatever it is sent. Run `echo [ADDRESS] [THREADS]`, and then `nc 127.0.0.1 2007`.

use std::{env, error::Error, time::Duration};

use handbell::prelude::*;

struct Echo;

impl Handler for Echo {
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

fn main() -> Result<(), Box<dyn Error>> {
    env_logger::init();
    let address = env::args().nth(1).unwrap_or("127.0.0.1:2007".into());
    let threads = env::args().nth(2).map_or(Ok(2), |text| text.parse());

    TcpServer::builder()
        .threads(threads.or(Err("THREADS must be a number"))?)
        .listen(address, |_| Echo)
        .on_started(|server, _| println!("listening on {}", server.local_addr()))
        .shutdown_on_signals(Duration::from_secs(10))
        .run()
        .map_err(|error| error.to_string().into())
}
