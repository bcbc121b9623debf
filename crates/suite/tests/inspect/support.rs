//! A server with an inspector, and a handler whose clients tell it how to misbehave.

use std::net::SocketAddr;
use std::sync::{Arc, Barrier};

use handbell::inspect::Inspector;
use handbell::prelude::*;
use handbell::{EventLoopThread, ServerBuilder};
use serde_json::Value;
use suite::http::Response;
use suite::rig::{Client, Transport};

pub const ANY_PORT: &str = "127.0.0.1:0";

/// It echoes each line, except for a few commands. `block` meets the test at the barrier twice.
pub struct Obedient(pub Arc<Barrier>);

impl Handler for Obedient {
    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        while let Some(line) = input.take_line(usize::MAX)? {
            match line {
                b"block" => _ = [self.0.wait(), self.0.wait()],
                b"pause" => conn.pause_read(),
                b"flood" => conn.send_owned(vec![0; 32 << 20]),
                [b'!', text @ ..] => return Err(io::Error::other(text.escape_ascii().to_string())),
                _ => conn.send([line, b"\n"].concat()),
            }
        }
        Ok(())
    }

    /// Only its client ends the connection, so a test decides how long a shutdown lasts.
    fn on_shutdown(&mut self, _: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        Ok(())
    }

    fn kind(&self) -> &'static str {
        "Obedient<b>"
    }
}

pub struct Inspected {
    pub thread: EventLoopThread,
    pub server: TcpServer,
    pub inspector: SocketAddr,
    pub barrier: Arc<Barrier>,
}

impl Inspected {
    pub fn start() -> Self {
        Self::with(Inspector::new(ANY_PORT), |builder| builder).unwrap()
    }

    pub fn with(
        inspector: Inspector,
        configure: fn(ServerBuilder) -> ServerBuilder,
    ) -> io::Result<Self> {
        let barrier = Arc::new(Barrier::new(2));
        let shared = barrier.clone();
        let (thread, server) = EventLoop::builder().spawn("inspected", move |cx| {
            let builder = TcpServer::builder().limits(Limits::new().max_input(64 << 20));
            configure(builder)
                .listen(ANY_PORT, move |_| Obedient(shared.clone()))
                .inspect(inspector)
                .start(cx)
        })?;
        let port = server.inspector().unwrap().local_addr().as_inet().unwrap().port();
        Ok(Self { thread, server, inspector: ([127, 0, 0, 1], port).into(), barrier })
    }

    /// A client that has been served, with its own address.
    pub fn client(&self) -> (Client, String) {
        let tcp = suite::connect(self.server.local_addr().as_inet().unwrap());
        let address = tcp.local_addr().unwrap().to_string();
        let mut client = Client::new(tcp, Transport::Plain);
        client.send("hi\n");
        client.expect("hi\n");
        (client, address)
    }

    pub fn get(&self, path: &str) -> Response {
        get(self.inspector, path)
    }

    pub fn json(&self, path: &str) -> Value {
        serde_json::from_slice(&self.get(path).body).unwrap()
    }
}

pub fn get(address: SocketAddr, path: &str) -> Response {
    request(address, &format!("GET {path}"), &address.to_string())
}

pub fn request(address: SocketAddr, target: &str, host: &str) -> Response {
    let mut stream = suite::connect(address);
    io::Write::write_all(
        &mut stream,
        format!("{target} HTTP/1.1\r\nHost: {host}\r\n\r\n").as_bytes(),
    )
    .unwrap();
    Response::read(&mut io::BufReader::new(stream))
}

/// The address on the line of an example that names its inspector.
pub fn inspector_of(example: &suite::Process) -> SocketAddr {
    let mut lines = std::iter::repeat_with(|| example.next_line());
    lines
        .find_map(|line| line.strip_prefix("inspector at http://")?.strip_suffix('/')?.parse().ok())
        .unwrap()
}
