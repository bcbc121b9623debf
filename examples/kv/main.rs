//! An in-memory key-value server in Redis's protocol, on one loop, as Redis is. It shows the
//! framework, and is not a database. Try it with `redis-cli -p 6380`.

mod commands;
mod reply;
mod request;
mod store;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use handbell::TimerId;
use handbell::prelude::*;
use shared::{Server, ServerFlags};

use crate::request::{MAX_BULK, RequestParser};
use crate::store::Store;

const SWEEP_PERIOD: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Database {
    store: Store,
    /// Runs only while some key is due to expire, so an idle server does not wake.
    sweeper: Option<TimerId>,
}

struct Client {
    parser: RequestParser,
    database: LoopState<Database>,
}

impl Handler<Database> for Client {
    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        database: &mut Database,
        input: &mut Input,
    ) -> io::Result<()> {
        database.store.set_clock(conn.context().now());
        let mut scratch = Vec::new();
        while conn.is_open() && !conn.is_output_full() {
            match self.parser.take(input, &mut scratch) {
                Ok(Some(words)) => commands::run(conn, &mut database.store, words),
                Ok(None) => break,
                Err(error) => {
                    reply::error(conn, &error.text());
                    conn.close();
                }
            }
        }
        if database.sweeper.is_none() && database.store.expiring() > 0 {
            let key = self.database.clone();
            database.sweeper =
                Some(conn.context().run_every(SWEEP_PERIOD, move |cx| key.with(cx, sweep)));
        }
        Ok(())
    }
}

fn sweep(database: &mut Database, cx: &mut Context) {
    database.store.set_clock(cx.now());
    database.store.sweep();
    if let Some(sweeper) = database.sweeper.take_if(|_| database.store.expiring() == 0) {
        cx.cancel(sweeper);
    }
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
        let limits = Limits::new().pause_at_high_water(false).max_input(MAX_BULK + (1 << 20));
        let server = Server::new(server, "127.0.0.1:6380")?
            .limits(limits)
            .refusal("-ERR max number of clients reached\r\n");
        let database = LoopState::new(server.loops(), |_, _| Database::default());
        server.run(move || {
            Client { parser: RequestParser::default(), database: database.clone() }
                .with_state(&database)
        })
    })
}
