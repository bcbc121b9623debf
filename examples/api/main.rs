//! A small JSON service to copy. Try it with `curl 127.0.0.1:8081/notes --json '{"text":"hi"}'`,
//! while `curl 127.0.0.1:8081/feed` watches.

mod app;
mod feed;
mod notes;
mod routes;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use handbell::{task, ws};
use shared::{Server, ServerFlags, TlsFlags};

use crate::app::App;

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
        let server = Server::new(flags.server, "127.0.0.1:8081")?
            .tls(flags.tls, &["http/1.1", "http/1.0"])?
            .refusal("HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
        // Routes run on our loops. The runtime only drives what tokio's libraries give it.
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let tokio = runtime.handle().clone();
        let server = server.on_each_loop(move |cx| task::use_tokio(cx, &tokio));

        let app = Arc::new(App::new(server.loops(), |line| _ = writeln!(io::stdout(), "{line}")));
        let (old, new) = (app.clone(), app.clone());
        let server = server.restart(|restart| {
            restart
                .topics(&app.topics)
                .framings(ws::FRAMINGS)
                .state(move |_| old.notes().save(), move |saved, _| new.notes().restore(saved))
        });
        server.run(move || app.handler())
    })
}
