//! A terminal client for the chat example. Standard input is a `Channel` on the same loop as the
//! connection, and is read only while the connection can take more.

use std::cell::RefCell;
use std::fmt::Display;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use clap::Parser;
use handbell::prelude::*;
use handbell::{Backend, Channel, ChannelId, Endpoint, Interest, TcpClient};
use shared::{Framing, MAX_FRAME, MAX_LINE, printable};

/// The kernel gives up on a silent server after about ten of these.
const KEEPALIVE: Duration = Duration::from_secs(6);

/// What the keyboard and the connection both know.
struct Session {
    framing: Framing,
    keyboard: Option<ChannelId>,
    /// The start of a line.
    typed: Vec<u8>,
    /// There is no more to say, so the next close is the end.
    finished: bool,
    /// The user has been told that the connection is down.
    down: bool,
    /// Some input has gone into the present connection.
    has_sent: bool,
    /// The name that the user has chosen, to ask for again after a reconnection.
    name: Option<String>,
    outcome: io::Result<()>,
}

impl Session {
    fn listen(&self, cx: &mut Context, wanted: bool) -> io::Result<()> {
        let interest = if wanted && !self.finished { Interest::Read } else { Interest::None };
        self.keyboard.map_or(Ok(()), |keyboard| cx.set_interest(keyboard, interest))
    }

    fn end(&mut self, cx: &mut Context, outcome: io::Result<()>) {
        self.outcome = std::mem::replace(&mut self.outcome, Ok(())).and(outcome);
        self.finished = true;
        cx.quit();
    }

    fn read_keyboard(&mut self, mut stdin: &File, conn: &mut TcpConnection) -> io::Result<()> {
        let mut buffer = [0; 16 << 10];
        let read = stdin.read(&mut buffer).map_err(explain("cannot read standard input"))?;
        self.typed.extend_from_slice(&buffer[..read]);
        self.finished = read == 0;
        if self.finished && !self.typed.is_empty() {
            self.typed.push(b'\n');
        }
        let mut input = Input::new(&self.typed);
        let longest = if self.framing == Framing::Line { MAX_LINE } else { MAX_FRAME };
        loop {
            match (input.take_line(longest), self.framing) {
                (Ok(None), _) => break,
                (Ok(Some(line)), framing) if is_quit(line) => {
                    // muduo's protocol has no commands.
                    conn.send(if framing == Framing::Line { "/quit\n" } else { "" });
                    self.finished = true;
                    break;
                }
                (Ok(Some(line)), Framing::Length) => conn.send_frame(line),
                (Ok(Some(line)), Framing::Line) => conn.send([line, b"\n"].concat()),
                // The lines before it are still sent.
                (Err(too_long), _) => {
                    (self.outcome, self.finished) = (Err(too_long), true);
                    break;
                }
            }
        }
        self.has_sent |= input.len() < self.typed.len();
        self.typed = input.peek().to_vec();
        if self.finished {
            conn.shutdown();
        }
        let room = !conn.is_output_full();
        self.listen(conn.context(), room)
    }
}

fn explain<E: Display>(what: &'static str) -> impl Fn(E) -> io::Error {
    move |error| io::Error::other(format!("{what}: {error}"))
}

/// As the server reads it, or its close would look like an outage.
fn is_quit(line: &[u8]) -> bool {
    printable(line).trim().split(' ').next().is_some_and(|word| word.eq_ignore_ascii_case("/quit"))
}

struct Screen(Rc<RefCell<Session>>);

impl Handler for Screen {
    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        let mut session = self.0.borrow_mut();
        if std::mem::take(&mut session.down) {
            eprintln!("* connected");
        }
        if conn.peer_addr().as_inet().is_some() {
            conn.set_keepalive(KEEPALIVE)?;
        }
        if let Some(name) = &session.name {
            writeln!(conn, "/nick {name}")?;
        }
        session.listen(conn.context(), true)
    }

    fn on_write_complete(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        self.0.borrow().listen(conn.context(), true)
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        let mut session = self.0.borrow_mut();
        while let Some(message) = match session.framing {
            Framing::Line => input.take_line(MAX_FRAME)?,
            Framing::Length => input.take_frame(MAX_FRAME)?,
        } {
            let line = printable(message);
            if session.framing == Framing::Line
                && let Some(name) = line.strip_prefix("* you are now ")
            {
                session.name = Some(name.into());
            }
            if let Err(error) = writeln!(io::stdout(), "{line}") {
                session.end(conn.context(), Err(explain("cannot write standard output")(error)));
            }
        }
        Ok(())
    }

    fn on_close(&mut self, conn: &mut TcpConnection, _: &mut (), reason: &CloseReason) {
        let mut session = self.0.borrow_mut();
        let _ = session.listen(conn.context(), false);
        // Trying again is no use if the server speaks another protocol.
        if let Some(error) = reason.error().filter(|_| reason.kind() == CloseKind::Protocol) {
            let error = explain("the server seems to use another --framing")(error);
            session.end(conn.context(), Err(error));
        } else if session.finished {
            session.end(
                conn.context(),
                if reason.is_clean() { Ok(()) } else { Err(reason.clone().into()) },
            );
        } else if !std::mem::replace(&mut session.down, true) {
            eprintln!("* {reason}; trying again");
            if std::mem::take(&mut session.has_sent) {
                eprintln!("* the last lines that were sent may not have arrived");
                // A script must not take its input for delivered.
                if !reason.is_clean() {
                    session.outcome = Err(io::Error::other(format!(
                        "{reason}, so some lines may not have arrived"
                    )));
                }
            }
        }
    }
}

/// Sends each line of standard input to a chat server, and prints what the room says
#[derive(Parser)]
#[command(name = "chat_client")]
struct Flags {
    /// The server: HOST:PORT or unix:PATH
    #[arg(value_name = "ADDR", default_value = "127.0.0.1:2008", value_parser = shared::endpoint)]
    server: Endpoint,
    /// The server's framing
    #[arg(long, value_name = "KIND", default_value = "line", ignore_case = true)]
    framing: Framing,
    /// auto, uring, epoll, kqueue, poll or select
    #[arg(long, value_name = "NAME", default_value = "auto")]
    backend: Backend,
}

fn main() -> ExitCode {
    shared::main(|Flags { server, framing, backend }| {
        let mut event_loop = EventLoop::builder().backend(backend).build()?;
        let cx = event_loop.context();
        let session = Session {
            framing,
            keyboard: None,
            typed: Vec::new(),
            finished: false,
            down: false,
            has_sent: false,
            name: None,
            outcome: Ok(()),
        };
        let session = Rc::new(RefCell::new(session));

        let for_screen = session.clone();
        let client = TcpClient::builder(server)
            .reconnect(Duration::from_millis(100), Duration::from_secs(3))
            .start(cx, move || Screen(for_screen.clone()));

        // As a file, since `Stdin` would keep lines in its buffer where the loop cannot see them.
        let stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let for_keyboard = session.clone();
        let keyboard =
            Channel::new(stdin).interest(Interest::None).register(cx, move |stdin, _, cx| {
                let mut session = for_keyboard.borrow_mut();
                let read = match client.connection(cx).filter(|conn| conn.is_open()) {
                    Some(mut conn) => session.read_keyboard(stdin, &mut conn),
                    None => session.listen(cx, false),
                };
                read.unwrap_or_else(|error| session.end(cx, Err(error)));
            })?;
        session.borrow_mut().keyboard = Some(keyboard);

        event_loop.run()?;
        std::mem::replace(&mut session.borrow_mut().outcome, Ok(()))
    })
}
