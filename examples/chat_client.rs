//! A terminal client for the chat example. Standard input is a `Channel` on the same loop as the
//! connection, and is read only while the connection can take more.

use std::fmt::Display;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use handbell::prelude::*;
use handbell::{Backend, Channel, ChannelId, Endpoint, Interest, TcpClient};
use shared::{FramingKind, MAX_FRAME, MAX_LINE, printable};

/// The kernel gives up on a silent server after about ten of these.
const KEEPALIVE: Duration = Duration::from_secs(6);

/// What the keyboard and the connection both know. It is the state of their loop.
#[derive(Default)]
struct Session {
    keyboard: Option<ChannelId>,
    /// The start of a line.
    typed: Vec<u8>,
    /// There is no more to say, so the next close is the end.
    is_finished: bool,
    /// The user has been told that the connection is down.
    is_down: bool,
    /// Some input has gone into the present connection.
    has_sent: bool,
    /// The name that the user has chosen, to ask for again after a reconnection.
    name: Option<String>,
    /// A failure, which makes the exit status 1.
    error: Option<io::Error>,
}

impl Session {
    fn watch_keyboard(&self, cx: &mut Context, wanted: bool) -> io::Result<()> {
        let interest = if wanted && !self.is_finished { Interest::Read } else { Interest::None };
        self.keyboard.map_or(Ok(()), |keyboard| cx.set_interest(keyboard, interest))
    }

    fn end(&mut self, cx: &mut Context, error: Option<io::Error>) {
        (self.error, self.is_finished) = (self.error.take().or(error), true);
        cx.quit();
    }

    fn read_keyboard(
        &mut self,
        mut stdin: &File,
        conn: &mut TcpConnection,
        kind: FramingKind,
    ) -> io::Result<()> {
        let mut buffer = [0; 16 << 10];
        let read = stdin.read(&mut buffer).map_err(explain("cannot read standard input"))?;
        let is_cut_short = read == 0 && !self.typed.is_empty();
        self.typed.extend_from_slice(if is_cut_short { b"\n" } else { &buffer[..read] });
        let mut input = Input::new(&self.typed);
        while !self.is_finished {
            match input.take_line(if kind == FramingKind::Line { MAX_LINE } else { MAX_FRAME }) {
                Ok(None) => break,
                Ok(Some(line)) if is_quit(line) => {
                    // muduo's protocol has no commands.
                    conn.send(if kind == FramingKind::Line { "/quit\n" } else { "" });
                    self.is_finished = true;
                }
                Ok(Some(line)) => conn.send_message(line),
                // The lines before it are still sent.
                Err(too_long) => (self.error, self.is_finished) = (Some(too_long), true),
            }
        }
        self.has_sent |= input.len() < self.typed.len();
        self.typed = input.peek().to_vec();
        self.is_finished |= read == 0;
        if self.is_finished {
            conn.shutdown();
        }
        let has_room = !conn.is_output_full();
        self.watch_keyboard(conn.context(), has_room)
    }
}

fn explain<E: Display>(what: &'static str) -> impl Fn(E) -> io::Error {
    move |error| io::Error::other(format!("{what}: {error}"))
}

/// This reads the line as the server does, or the server's close would look like an outage.
fn is_quit(line: &[u8]) -> bool {
    printable(line).trim().split(' ').next().is_some_and(|word| word.eq_ignore_ascii_case("/quit"))
}

struct Screen(FramingKind);

impl Handler<Session> for Screen {
    fn on_open(&mut self, conn: &mut TcpConnection, session: &mut Session) -> io::Result<()> {
        if std::mem::take(&mut session.is_down) {
            eprintln!("* connected");
        }
        if conn.peer_addr().as_inet().is_some() {
            conn.set_keepalive(KEEPALIVE)?;
        }
        conn.set_framing(self.0.framing());
        if let Some(name) = &session.name {
            conn.send_message(format!("/nick {name}"));
        }
        session.watch_keyboard(conn.context(), true)
    }

    fn on_write_complete(
        &mut self,
        conn: &mut TcpConnection,
        session: &mut Session,
    ) -> io::Result<()> {
        session.watch_keyboard(conn.context(), true)
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        session: &mut Session,
        input: &mut Input,
    ) -> io::Result<()> {
        while let Some(frame) = input.take_message(self.0.framing().max(MAX_FRAME))? {
            let line = printable(frame.body);
            if let (FramingKind::Line, Some(name)) = (self.0, line.strip_prefix("* you are now ")) {
                session.name = Some(name.into());
            }
            if let Err(error) = writeln!(io::stdout(), "{line}") {
                session.end(conn.context(), Some(explain("cannot write standard output")(error)));
            }
        }
        Ok(())
    }

    fn on_close(&mut self, conn: &mut TcpConnection, session: &mut Session, reason: &CloseReason) {
        let cx = conn.context();
        let _ = session.watch_keyboard(cx, false);
        if reason.kind() == CloseKind::Protocol {
            session
                .end(cx, reason.error().map(explain("the server seems to use another --framing")));
        } else if session.is_finished {
            session.end(cx, (!reason.is_clean()).then(|| reason.clone().into()));
        } else if !std::mem::replace(&mut session.is_down, true) {
            eprintln!("* {reason}; trying again");
            if std::mem::take(&mut session.has_sent) {
                eprintln!("* the last lines that were sent may not have arrived");
                // A script must not take its input for delivered.
                if !reason.is_clean() {
                    let cause = format!("{reason}, so some lines may not have arrived");
                    session.error = Some(io::Error::other(cause));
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
    framing: FramingKind,
    /// auto, uring, epoll, kqueue, poll or select
    #[arg(long, value_name = "NAME", default_value = "auto")]
    backend: Backend,
}

fn main() -> ExitCode {
    shared::main(|Flags { server, framing, backend }| {
        let mut event_loop = EventLoop::builder().backend(backend).build()?;
        let cx = event_loop.context();
        let session = LoopState::new(&[cx.handle()], |_, _| Session::default());
        let (for_screen, for_keyboard) = (session.clone(), session.clone());
        let client = TcpClient::builder(server)
            .reconnect(Duration::from_millis(100), Duration::from_secs(3))
            .start(cx, move || Screen(framing).with_state(&for_screen));

        // This is a file, since `Stdin` would keep lines in its buffer where the loop cannot see them.
        let stdin = Channel::new(File::from(io::stdin().as_fd().try_clone_to_owned()?));
        let keyboard = stdin.interest(Interest::None).register(cx, move |stdin, _, cx| {
            for_keyboard.with(cx, |session, cx| {
                let read = match client.connection(cx).filter(|conn| conn.is_open()) {
                    Some(mut conn) => session.read_keyboard(stdin, &mut conn, framing),
                    None => session.watch_keyboard(cx, false),
                };
                read.unwrap_or_else(|error| session.end(cx, Some(error)));
            });
        })?;
        session.with(cx, |session, _| session.keyboard = Some(keyboard));

        event_loop.run()?;
        session.with(event_loop.context(), |session, _| session.error.take()).map_or(Ok(()), Err)
    })
}
