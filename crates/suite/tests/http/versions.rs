//! A minor version above 1.1 is served as 1.1.

use handbell::Backend;
use handbell::http::Http;

use suite::http::*;

suite::on_every_backend!(a_higher_minor_version_has_the_keep_alive_chunks_and_host_rule_of_1_1);

fn a_higher_minor_version_has_the_keep_alive_chunks_and_host_rule_of_1_1(backend: Backend) {
    let (_server, address) = serve_on(backend, || Http::new(mirror));
    for version in ["HTTP/1.2", "HTTP/1.9"] {
        let upload = head("PUT /b", CHUNKED) + "1\r\nc\r\n0\r\n\r\n";
        let requests = get("/a") + &upload + "GET /no-host HTTP/1.1\r\n\r\n";
        let replies = ask(address, requests.replace("HTTP/1.1", version));
        assert_eq!(statuses(&replies), [200, 200, 400], "{version}");
        assert_eq!([replies[0].text(), replies[1].text()], ["/a", "/bc"]);
        assert_eq!(replies[0].header("Connection"), None);
    }
}

#[test]
fn a_higher_minor_version_may_arrive_byte_by_byte() {
    let client = sent(Http::new(mirror), "");
    "GET /a HTTP/1.2\r\nHost: here\r\n\r\n".bytes().for_each(|byte| client.send([byte]));
    assert_eq!(texts(&client), ["/a"]);
}

#[test]
fn a_minor_version_is_one_digit() {
    for version in ["HTTP/1.20", "HTTP/1.x", "HTTP/1.", "HTTP/1.2 "] {
        let client = sent(Http::new(mirror), get("/").replace("HTTP/1.1", version));
        assert_eq!(last_status(&client), 400, "{version}");
    }
}
