//! The client's address behind a reverse proxy.

use std::sync::mpsc;

use handbell::http::ForwardedHeader::{Forwarded, XForwardedFor};
use handbell::http::{Http, Reply, Request, Status};
use handbell::testing::TestLoop;
use suite::http::{head, only_reply};

fn client_addr(_: &Request, reply: Reply) {
    reply.later(|later, _| {
        later.finish(|reply| {
            let client = reply.client_addr().to_string();
            reply.text(client);
        });
    });
}

#[test]
fn only_what_a_trusted_proxy_has_added_is_believed() {
    const PROXY: &str = "10.0.0.1:4000";
    for (header, peer, lines, expected) in [
        (XForwardedFor, PROXY, "", PROXY),
        (XForwardedFor, PROXY, "x-forwarded-for: 192.0.2.7", "192.0.2.7:0"),
        (XForwardedFor, "192.0.2.9:1", "X-Forwarded-For: 192.0.2.7", "192.0.2.9:1"),
        (XForwardedFor, PROXY, "X-Forwarded-For: 10.9.9.9, 192.0.2.7 ,10.0.0.2", "192.0.2.7:0"),
        (
            XForwardedFor,
            PROXY,
            "X-Forwarded-For: 1.1.1.1\r\nX-Forwarded-For: 2001:db8::1",
            "[2001:db8::1]:0",
        ),
        (XForwardedFor, PROXY, "X-Forwarded-For: \"1.1.1.1, 192.0.2.7:5", "192.0.2.7:5"),
        (XForwardedFor, PROXY, "X-Forwarded-For: 1.1.1.1, <script>", PROXY),
        (XForwardedFor, PROXY, "Forwarded: for=1.1.1.1", PROXY),
        (Forwarded, PROXY, "X-Forwarded-For: 1.1.1.1", PROXY),
        (
            Forwarded,
            PROXY,
            "Forwarded: for=1.1.1.1, proto=https;For=\"[2001:db8::1]:47\"",
            "[2001:db8::1]:47",
        ),
        (Forwarded, PROXY, "Forwarded: for=\"192.0.2.7:_hidden\"", "192.0.2.7:0"),
        (
            Forwarded,
            PROXY,
            "Forwarded: for=\"1.1.1.1, for=192.0.2.7;host=\"a,for=1.1.1.1;b\"",
            "192.0.2.7:0",
        ),
        (Forwarded, PROXY, "Forwarded: for=1.1.1.1, for=unknown, for=10.0.0.2", "10.0.0.2:0"),
    ] {
        let (log, logged) = mpsc::channel();
        let http = Http::new(client_addr)
            .access_log(move |entry| _ = log.send(entry.peer_addr().to_string()));
        let client = TestLoop::new().connect_from(
            peer.parse().unwrap(),
            http.trust_proxies(header, ["10.0.0.0/8".parse().unwrap()]),
        );
        client
            .send(head("GET /", &format!("{lines}{}", if lines.is_empty() { "" } else { "\r\n" })));
        assert_eq!(
            [only_reply(&client).text(), &logged.try_recv().unwrap()],
            [expected; 2],
            "{lines}"
        );
    }
}

#[test]
fn no_header_is_believed_by_default() {
    let client =
        TestLoop::new().connect_from(([127, 0, 0, 1], 4000).into(), Http::new(client_addr));
    client.send(head("GET /", "X-Forwarded-For: 1.1.1.1\r\nForwarded: for=1.1.1.1\r\n"));
    assert_eq!(only_reply(&client).text(), "127.0.0.1:4000");
}

#[test]
fn the_statuses_of_apis_have_names() {
    let texts = [Status::NOT_ACCEPTABLE, Status::GONE, Status::UNPROCESSABLE_CONTENT]
        .map(|it| it.to_string());
    assert_eq!(texts, ["406 Not Acceptable", "410 Gone", "422 Unprocessable Content"]);
}
