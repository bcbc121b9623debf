//! A small JSON service to copy. Try it with `curl 127.0.0.1:8081/notes --json '{"text":"hi"}'`,
//! while `curl 127.0.0.1:8081/feed` watches.

mod app;
mod feed;
mod log_writer;
mod notes;
mod routes;
#[cfg(test)]
mod tests;

use std::io;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use handbell::{TcpServer, task};
use shared::{ServerFlags, TlsFlags};

use crate::app::App;
use crate::log_writer::LogWriter;

/// Serves /notes, /notes/ID, /feed, /stats and /load. Listens on 127.0.0.1:8081 by default
#[derive(Parser)]
#[command(name = "api")]
struct Flags {
    #[command(flatten)]
    server: ServerFlags,
    #[command(flatten)]
    tls: TlsFlags,
}

fn main() -> ExitCode {
    shared::main(|flags: Flags| {
        let server = flags.server.with_tls(flags.tls, &["http/1.1", "http/1.0"])?;
        let acceptor = server.acceptor("127.0.0.1:8081")?;
        // Routes run on our loops. The runtime only drives what tokio's libraries give it.
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let tokio = runtime.handle().clone();

        let access_log = LogWriter::new(io::stdout())?;
        let lines = access_log.clone();
        let app = Arc::new(App::new(move |line| lines.write(line)));

        let outcome = server
            .configure(TcpServer::builder(), server.restart().map(|restart| app.keep_in(restart)))
            .on_each_loop(move |cx| task::use_tokio(cx, &tokio))
            .listen(acceptor, move |_| app.handler())
            .run();
        access_log.flush(Duration::from_secs(5));
        outcome
    })
}
