//! A web server. Try it with `curl 127.0.0.1:8080`, and load it with wrk.

mod metrics;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use clap::Parser;
use handbell::http::{Http, Method, Reply, Request, StaticFiles, Status};
use handbell::{LoopHandle, TcpServer};
use shared::{ServerFlags, TlsFlags};

struct Site {
    loops: OnceLock<Vec<LoopHandle>>,
    files: Option<StaticFiles>,
}

impl Site {
    fn route(&self, request: &Request, reply: Reply) {
        let reads = matches!(request.method(), Method::GET | Method::HEAD);
        match (request.path(), &self.files) {
            ("/echo", _) => echo(request, reply),
            ("/", _) if !request.body().is_empty() => echo(request, reply),
            ("/", _) => reply.text("Hello, World!"),
            ("/plaintext", _) if reads => reply.text("Hello, World!"),
            ("/json", _) if reads => {
                reply
                    .header("Content-Type", "application/json")
                    .body(r#"{"message":"Hello, World!"}"#);
            }
            ("/peer", _) if reads => {
                let peer = reply.connection().peer_addr().to_string();
                reply.text(peer);
            }
            ("/metrics", _) if reads => {
                reply
                    .header("Content-Type", metrics::CONTENT_TYPE)
                    .payload(metrics::render(self.loops.get().map_or(&[], |it| it)));
            }
            ("/plaintext" | "/json" | "/peer" | "/metrics", _) => {
                reply.header("Allow", "GET, HEAD").error(Status::METHOD_NOT_ALLOWED);
            }
            (_, Some(files)) => files.serve(request, reply),
            _ => reply.error(Status::NOT_FOUND),
        }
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
    shared::main(|flags: Flags| {
        let files = flags.root.map(StaticFiles::new).transpose()?;
        let files = files.map(|files| files.mount("/files"));
        let server = flags.server.with_tls(flags.tls, &["http/1.1", "http/1.0"])?;
        let site = Arc::new(Site { loops: OnceLock::new(), files });
        let started = site.clone();
        let builder = TcpServer::builder().on_started(move |server, cx| {
            let mut loops = [&[cx.handle()], server.loops()].concat();
            loops.dedup();
            started.loops.get_or_init(|| loops);
        });
        server
            .configure(builder, server.restart())
            .listen(server.acceptor("127.0.0.1:8080")?, move |_| {
                let site = site.clone();
                Http::new(move |request, reply| site.route(request, reply))
            })
            .run()
    })
}
