//! A tower service over HTTP/2, which hyper carries.

use std::sync::mpsc;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::{HeaderMap, Request, Response};
use futures_util::FutureExt;
use h2::client::SendRequest;
use h2::{Reason, RecvStream};
use handbell::http::Http;
use handbell::prelude::*;
use suite::rig::{Server, Setup};
use suite::{MIB, PATIENCE, pattern};

use crate::support::{router, settled};

const SOON: Duration = Duration::from_millis(100);

fn plain() -> Setup {
    Setup::plain(handbell::Backend::Auto)
}

async fn connect(
    server: &Server,
) -> (SendRequest<Bytes>, tokio::task::JoinHandle<Result<(), h2::Error>>) {
    let stream = tokio::net::TcpStream::connect(server.address).await.unwrap();
    stream.set_nodelay(true).unwrap();
    let (client, connection) = h2::client::handshake(stream).await.unwrap();
    (client, tokio::spawn(tokio::time::timeout(PATIENCE, connection).map(Result::unwrap)))
}

fn request(method: &str, path: &str) -> Request<()> {
    Request::builder().method(method).uri(format!("http://here{path}")).body(()).unwrap()
}

async fn get(
    client: &mut SendRequest<Bytes>,
    path: &str,
) -> Result<Response<RecvStream>, h2::Error> {
    client.send_request(request("GET", path), true)?.0.await
}

async fn read(response: Response<RecvStream>) -> Result<(Vec<u8>, Option<HeaderMap>), h2::Error> {
    let (mut body, mut all) = (response.into_body(), Vec::new());
    while let Some(piece) = body.data().await.transpose()? {
        body.flow_control().release_capacity(piece.len())?;
        all.extend(piece);
    }
    Ok((all, body.trailers().await?))
}

#[tokio::test]
async fn bodies_and_trailers_arrive_and_a_failure_ends_only_its_stream() {
    let (router, _) = router();
    let server = plain().listen(move || Http::service(router.clone()));
    let (mut client, _) = connect(&server).await;
    let (response, mut upload) = client.send_request(request("POST", "/echo"), false).unwrap();
    upload.send_data(pattern(2, 3 * MIB).into(), true).unwrap();
    assert!(read(response.await.unwrap()).await.unwrap().0 == pattern(2, 3 * MIB));

    assert!(get(&mut client, "/panic").await.is_err());
    assert!(async { read(get(&mut client, "/broken").await?).await }.await.is_err());
    let (body, trailers) = read(get(&mut client, "/trailers").await.unwrap()).await.unwrap();
    assert!(body == b"body" && trailers.unwrap()["checksum"] == "7");
    assert_eq!(read(get(&mut client, "/host").await.unwrap()).await.unwrap().0, b"here");
    assert!(
        read(get(&mut client, "/peer").await.unwrap()).await.unwrap().0.starts_with(b"127.0.0.1:")
    );
}

#[tokio::test]
async fn the_hooks_and_limits_of_http_apply() {
    let ((router, _), (log, lines)) = (router(), mpsc::channel());
    let server = plain().listen(move || {
        let log = log.clone();
        Http::service(router.clone())
            .max_body(10)
            .every_reply(|request, reply| {
                reply.header("Seen", request.unwrap().path()).timeout(SOON)
            })
            .error_body("text/x-error", |status, _| status.code().to_string())
            .access_log(move |entry| _ = log.send(entry.to_string()))
    });
    let (mut client, _) = connect(&server).await;
    let response = get(&mut client, "/").await.unwrap();
    assert_eq!(response.headers()["seen"], "/");
    read(response).await.unwrap();
    assert!(suite::rig::next(&lines).contains(r#""GET / HTTP/2" 200 5 "#));

    let (response, _upload) = client.send_request(request("POST", "/deaf"), false).unwrap();
    assert_eq!(read(response.await.unwrap()).await.unwrap().0, b"504");
    let (response, mut upload) = client.send_request(request("POST", "/length"), false).unwrap();
    upload.send_data(vec![0; 11].into(), true).unwrap();
    assert_eq!(response.await.unwrap().status(), 413);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_peer_that_stalls_a_stream_is_held_to_our_deadlines() {
    let (router, produced) = router();
    let limits =
        |it: handbell::ServerBuilder| it.limits(Limits::new().write_stall_timeout(5 * SOON));
    let server =
        plain().listen_with(limits, move || Http::service(router.clone()).body_timeout(SOON));
    let (mut client, ended) = connect(&server).await;
    let _unread = get(&mut client, "/endless").await.unwrap();
    assert!(settled(&produced) < MIB);
    assert!(ended.await.unwrap().is_err());

    let (mut client, _) = connect(&server).await;
    let (response, _upload) = client.send_request(request("POST", "/length"), false).unwrap();
    assert!(response.await.is_err());
    suite::wait_until("both are counted", || {
        server.stats().closes().any(|it| it == (CloseKind::PeerTimeout, 2))
    });
}

#[tokio::test]
async fn an_idle_connection_gets_goaway_and_a_working_one_does_not() {
    let (router, _) = router();
    let server = plain().listen(move || Http::service(router.clone()).keep_alive_timeout(2 * SOON));
    let (mut client, ended) = connect(&server).await;
    assert_eq!(get(&mut client, "/nap").await.unwrap().status(), 200);
    ended.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_shutdown_finishes_the_requests_in_flight() {
    let (router, _) = router();
    let server = plain().listen(move || Http::service(router.clone()));
    let (mut client, ended) = connect(&server).await;
    let (slow, _) = client.send_request(request("GET", "/nap"), true).unwrap();
    get(&mut client, "/").await.unwrap();
    server.server.shutdown(PATIENCE);
    assert_eq!(slow.await.unwrap().status(), 200);
    ended.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_path_of_our_own_route_asks_for_http_1_1() {
    let (router, _) = router();
    let server = plain()
        .listen(move || Http::new(|_, reply| reply.text("ours")).beside(&["/own"], router.clone()));
    let (mut client, _) = connect(&server).await;
    assert_eq!(
        get(&mut client, "/own").await.unwrap_err().reason(),
        Some(Reason::HTTP_1_1_REQUIRED)
    );
    assert_eq!(get(&mut client, "/").await.unwrap().status(), 200);
}

#[test]
fn alpn_prefers_http_2_unless_a_route_of_ours_would_be_missed() {
    let (certs, (router, _)) = (suite::Certs::default(), router());
    let (tls, other) = (
        handbell::tls::ServerTls::from_pem_pairs([certs.issue("localhost")]).unwrap(),
        router.clone(),
    );
    let build = move |builder: handbell::ServerBuilder| {
        let acceptor = || handbell::Acceptor::new("127.0.0.1:0").tls(&tls);
        builder
            .listen(acceptor(), move |_| Http::service(router.clone()))
            .listen(acceptor(), move |_| {
                Http::new(|_, reply| reply.text("ours")).beside(&["/own"], other.clone())
            })
    };
    let server = plain().start(build).unwrap();
    let chosen = |listener: usize, offered: &[&str]| {
        let mut config = (*certs.usual_client()).clone();
        config.alpn_protocols = offered.iter().map(|name| name.as_bytes().into()).collect();
        let mut stream = suite::connect_tls(
            server.server.local_addrs()[listener].as_inet().unwrap(),
            &config.into(),
        );
        stream.conn.complete_io(&mut stream.sock).unwrap();
        String::from_utf8(stream.conn.alpn_protocol().unwrap().into()).unwrap()
    };
    let browser = ["h2", "http/1.1"];
    assert_eq!(
        [chosen(0, &browser), chosen(1, &browser), chosen(1, &["h2"])],
        ["h2", "http/1.1", "h2"]
    );
}
