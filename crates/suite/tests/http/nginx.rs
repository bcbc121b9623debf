//! Behind nginx with its default settings, a stream's pieces still arrive as they are sent.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;

use handbell::http::Http;
use suite::{PATIENCE, Process, have, wait_until};

use suite::http::*;

#[test]
fn nginx_passes_on_events_and_pieces_at_once() {
    if !have(&["nginx"]) {
        return;
    }
    let (_server, address) = serve(|| {
        let mut unfinished = Vec::new();
        Http::new(move |request, reply| match request.path() {
            "/quiet" => reply.events(None, |_, _| {}),
            "/event" => reply.events(None, |events, _| events.send("ding").unwrap()),
            _ => {
                unfinished.push(reply.stream());
                unfinished[0].send("piece\n").unwrap();
            }
        })
    });
    let home = tempfile::tempdir().unwrap();
    let (socket, config) = (home.path().join("socket"), home.path().join("nginx.conf"));
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let folders = folders.map(|name| format!("{name}_temp_path {name};")).concat();
    let site =
        format!("listen unix:{}; location / {{ proxy_pass http://{address}; }}", socket.display());
    let process = "daemon off; master_process off; pid pid; error_log stderr; events {}";
    fs::write(
        &config,
        format!("{process} http {{ access_log off; {folders} server {{ {site} }} }}"),
    )
    .unwrap();
    let mut nginx = Command::new("nginx");
    let _nginx =
        Process::spawn(nginx.args(["-e", "stderr", "-p"]).arg(home.path()).arg("-c").arg(&config));
    wait_until("nginx listens", || UnixStream::connect(&socket).is_ok());

    for (path, expected) in [("/quiet", ":"), ("/event", "data: ding"), ("/stream", "piece")] {
        let mut client = UnixStream::connect(&socket).unwrap();
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        client.write_all(get(path).as_bytes()).unwrap();
        let mut client = BufReader::new(client);
        assert_eq!(Response::read_head(&mut client).status, 200);
        assert!(client.lines().any(|line| line.unwrap() == expected), "{path}");
    }
}
