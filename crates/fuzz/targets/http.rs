//! Fuzzes the HTTP server's framing, with limits that are small enough to be reached.

#![no_main]

use handbell::Handler;
use handbell::http::{Http, Reply, Request};
use handbell_fuzz::check_cuts;

/// Replies with all that was parsed: at once, or after the body if the path is long.
fn route(request: &Request, reply: Reply) {
    let headers: Vec<_> = request.headers().collect();
    let head = format!("{request:?} {:?} {headers:?}", request.host());
    let reply = reply.header("Path", request.path());
    if request.path().len() < 3 {
        return reply.text(format!("{head} {:?}", request.body()));
    }
    reply.later(|later, _| {
        request.read_body(
            Vec::new(),
            |body, piece, _| body.extend_from_slice(piece),
            |body, _| later.finish(move |reply| reply.text(format!("{head} {body:?}"))),
        );
    });
}

fn handler() -> impl Handler {
    let http = Http::new(route).max_head(200).max_headers(6).max_body(64);
    http.stream_bodies(|request| request.path().starts_with("/str"))
}

/// `100 Continue` is left out when the body is there already.
fn tidy(replies: &str) -> String {
    let replies = replies.replace("HTTP/1.1 100 Continue\r\n\r\n", "");
    replies.split_inclusive('\n').filter(|line| !line.starts_with("Date: ")).collect()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // The server looks at a head again only once a line has ended.
    check_cuts(&[data, b"\n"].concat(), handler, tidy);
});
