//! A web server. Try it with `curl 127.0.0.1:8080`, and load it with wrk.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use handbell::TcpServer;
use handbell::http::{Http, Method, Reply, Request, StaticFiles, Status};
use handbell::inspect::Metrics;
use shared::{ServerFlags, TlsFlags};

fn route(request: &Request, reply: Reply, server: &TcpServer, files: Option<&StaticFiles>) {
    let reads = matches!(request.method(), Method::GET | Method::HEAD);
    match (request.path(), files) {
        ("/echo", _) => echo(request, reply),
        ("/", _) if !request.body().is_empty() => echo(request, reply),
        ("/", _) => reply.text("Hello, World!"),
        ("/plaintext", _) if reads => reply.text("Hello, World!"),
        ("/json", _) if reads => {
            reply.header("Content-Type", "application/json").body(r#"{"message":"Hello, World!"}"#);
        }
        ("/peer", _) if reads => {
            let peer = reply.connection().peer_addr().to_string();
            reply.text(peer);
        }
        ("/metrics", _) if reads => Metrics::of(server).send(reply),
        ("/plaintext" | "/json" | "/peer" | "/metrics", _) => {
            reply.header("Allow", "GET, HEAD").error(Status::METHOD_NOT_ALLOWED);
        }
        (_, Some(files)) => files.serve(request, reply),
        _ => reply.error(Status::NOT_FOUND),
    }
}

/// The type is fixed, so that a browser never takes the sender's text for a page.
fn echo(request: &Request, reply: Reply) {
    reply.header("Content-Type", "application/octet-stream").body(request.body());
}

/// Serves /, /plaintext, /json, /echo, /peer and /metrics. Listens on 127.0.0.1:8080 by default
#[derive(Parser)]
#[command(name = "http")]
struct Flags {
    #[command(flatten)]
    server: ServerFlags,

    #[command(flatten)]
    tls: TlsFlags,

    /// Also serve the files in this directory, under /files/
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
}

fn main() -> ExitCode {
    shared::main(|Flags { server, tls, root }| {
        let files = root.map(StaticFiles::new).transpose()?.map(|files| files.mount("/files"));
        let server = server.with_tls(tls, &["http/1.1", "http/1.0"])?;
        server
            .configure(TcpServer::builder(), server.restart())
            .listen(server.acceptor("127.0.0.1:8080")?, move |incoming| {
                let (server, files) = (incoming.server().clone(), files.clone());
                Http::new(move |request, reply| route(request, reply, &server, files.as_ref()))
            })
            .run()
    })
}
