//! An in-memory key-value server in Redis's protocol, on one loop, as Redis is. It shows the
//! framework, and is not a database. Try it with `redis-cli -p 6380`.

mod commands;
mod reply;
mod request;
mod saved;
mod store;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use handbell::WhenFull;
use handbell::prelude::*;
use shared::ServerFlags;

use crate::reply::{Protocol, Replies, Session};
use crate::request::{MAX_BULK, RequestParser};
use crate::store::Store;

const SWEEP_PERIOD: Duration = Duration::from_millis(100);
/// The time between two sweeps when the first has left expired keys behind.
const BACKLOG_PAUSE: Duration = Duration::from_millis(1);

#[derive(Default)]
struct Database {
    store: Store,
    last_client_id: u64,
    sweep_is_scheduled: bool,
}

struct Client {
    parser: RequestParser,
    session: Session,
    database: LoopState<Database>,
}

impl Handler<Database> for Client {
    fn on_open(&mut self, conn: &mut TcpConnection, database: &mut Database) -> io::Result<()> {
        if !conn.is_restored() {
            database.last_client_id += 1;
            self.session.id = database.last_client_id;
        }
        Ok(())
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        database: &mut Database,
        input: &mut Input,
    ) -> io::Result<()> {
        database.store.set_clock(conn.context().now());
        let mut scratch = Vec::new();
        while conn.is_open() && !conn.is_output_full() {
            let mut out = Replies { conn, session: &mut self.session };
            match self.parser.take(input, &mut scratch) {
                Ok(Some(words)) => commands::run(&mut out, &mut database.store, words),
                Ok(None) => break,
                Err(error) => {
                    out.error(&error.text());
                    conn.close();
                }
            }
        }
        schedule_sweep(database, conn.context(), &self.database);
        Ok(())
    }

    /// Half a request is still in the input, so the new parser only has to read it again.
    fn save(&self) -> Option<Vec<u8>> {
        Some(saved::encode(&self.session))
    }

    fn restore(&mut self, saved: &[u8]) -> io::Result<()> {
        self.session = saved::decode(saved)?;
        Ok(())
    }
}

/// Sets the timer for the next sweep, but only while some key has an expiry, so that an idle server
/// does not wake. A backlog of expired keys is swept in batches, and clients are served in between.
fn schedule_sweep(database: &mut Database, cx: &mut Context, state: &LoopState<Database>) {
    if database.sweep_is_scheduled || database.store.expiring() == 0 {
        return;
    }
    database.sweep_is_scheduled = true;
    let delay = if database.store.has_expired_keys() { BACKLOG_PAUSE } else { SWEEP_PERIOD };
    let state = state.clone();
    cx.run_after(delay, move |cx| {
        state.with(cx, |database, cx| {
            database.sweep_is_scheduled = false;
            database.store.set_clock(cx.now());
            database.store.sweep();
            schedule_sweep(database, cx, &state);
        });
    });
}

/// A key-value server that speaks Redis's protocol, on one thread. Listens on 127.0.0.1:6380 by default
#[derive(Parser)]
#[command(name = "kv", mut_arg("threads", |threads| threads.help("Must be 0, since the keys live on one loop")))]
struct Flags {
    #[command(flatten)]
    server: ServerFlags,
}

fn main() -> ExitCode {
    shared::main(|Flags { mut server }| {
        if *server.threads.get_or_insert(0) > 0 {
            return Err(io::Error::other("kv keeps its keys on one loop, so --threads must be 0"));
        }
        // A client may write a deep pipeline before it reads, so reading must go on. Its requests
        // then wait as unread input.
        let limits = server.limits().pause_at_high_water(false).max_input(MAX_BULK + (1 << 20));
        let when_full = WhenFull::Refuse("-ERR max number of clients reached\r\n".into());
        let database = LoopState::per_loop(|_| Database::default());
        let restart =
            server.restart().map(|it| it.loop_state(&database, Database::save, Database::restore));
        let restored = database.clone();

        server
            .configure(TcpServer::builder(), restart)
            .limits(limits)
            .max_connections(server.max_connections(), when_full)
            .state(&database)
            .on_started(move |_, cx| restored.with(cx, |it, cx| schedule_sweep(it, cx, &restored)))
            .listen(server.acceptor("127.0.0.1:6380")?, move |_| {
                let session = Session { id: 0, protocol: Protocol::Resp2 };
                Client { parser: RequestParser::default(), session, database: database.clone() }
                    .with_state(&database)
            })
            .run()
    })
}
