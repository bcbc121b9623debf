//! Drives an `Exchange` through its transitions, with no connection.

use super::*;
use crate::proto::head::Framing;

fn head(method: Method<'static>, version: Version) -> Head<'static> {
    Head {
        len: 0,
        method,
        target: "/",
        host: None,
        version,
        headers: &[],
        framing: Framing::Length(0),
        keep_alive: true,
        expects_continue: false,
    }
}

fn begun(method: Method<'static>, version: Version, body: RequestBody) -> Exchange {
    let mut exchange = Exchange::default();
    exchange.begin_request(&head(method, version), body);
    exchange
}

#[test]
fn the_plan_follows_the_method_the_version_and_the_status() {
    use ConnectionHeader::{Close, KeepAlive, Omitted as Silent};
    use {ReplyBody::*, ReplyFraming::*, Version::*};
    for (method, version, status, length, expected) in [
        (Method::GET, Http11, 200, Some(5), (Length(5), Silent, Sent)),
        (Method::HEAD, Http11, 200, Some(5), (Length(5), Silent, Omitted)),
        (Method::GET, Http11, 200, None, (Chunked, Silent, Sent)),
        (Method::GET, Http10, 200, Some(5), (Length(5), KeepAlive, Sent)),
        (Method::GET, Http10, 200, None, (UntilClose, Close, Sent)),
        (Method::GET, Http10, 204, None, (NoBody, KeepAlive, Omitted)),
        (Method::GET, Http11, 205, Some(5), (Length(0), Silent, Omitted)),
    ] {
        let mut exchange = begun(method, version, RequestBody::Complete);
        let plan = exchange.send_reply(Status::new(status).unwrap(), length);
        assert_eq!((plan.framing, plan.connection, plan.body), expected);
        assert_eq!(exchange.should_close(false), plan.connection == Close);
    }
}

#[test]
fn a_close_waits_for_a_deferred_reply_and_for_its_stream() {
    let mut exchange = begun(Method::GET, Version::Http11, RequestBody::Complete);
    exchange.defer_reply();
    exchange.close_after_reply();
    assert!(!exchange.should_close(false));
    exchange.resume_reply();
    assert_eq!(exchange.send_reply(Status::OK, None).connection, ConnectionHeader::Close);
    exchange.begin_stream();
    assert!(!exchange.should_close(false));
    exchange.end_stream();
    assert!(exchange.should_close(false));
}

#[test]
fn a_close_that_comes_in_the_middle_of_a_request_lets_it_be_answered() {
    let mut exchange = Exchange::default();
    exchange.close_after_reply();
    assert!(!exchange.should_close(true));
    exchange.begin_request(&head(Method::GET, Version::Http11), RequestBody::Complete);
    assert_eq!(exchange.send_reply(Status::OK, Some(0)).connection, ConnectionHeader::Close);
}

#[test]
fn an_early_reply_is_the_last_and_only_an_error_cuts_the_upload_short() {
    for (status, closes_at_once) in [(Status::ACCEPTED, false), (Status::FORBIDDEN, true)] {
        let mut exchange = begun(Method::PUT, Version::Http11, RequestBody::Arriving);
        assert_eq!(exchange.send_reply(status, Some(0)).connection, ConnectionHeader::Close);
        assert!(exchange.has_replied_early());
        assert_eq!(exchange.should_close(true), closes_at_once);
    }
}

#[test]
fn an_upload_gets_one_continue_and_keeps_the_connection_if_it_ends_first() {
    let mut exchange = begun(Method::PUT, Version::Http11, RequestBody::AwaitingContinue);
    exchange.defer_reply();
    assert_eq!([exchange.take_continue(), exchange.take_continue()], [true, false]);
    assert!(exchange.is_body_incomplete() && !exchange.has_replied_early());
    exchange.end_request_body();
    exchange.resume_reply();
    assert_eq!(exchange.send_reply(Status::OK, Some(0)).connection, ConnectionHeader::Omitted);
}

#[test]
fn the_end_of_a_stream_does_not_reopen_a_closed_exchange() {
    let mut exchange = begun(Method::GET, Version::Http11, RequestBody::Complete);
    exchange.send_reply(Status::OK, None);
    exchange.begin_stream();
    exchange.close();
    exchange.end_stream();
    assert_eq!(exchange.progress(), Progress::Closed);
}

#[test]
#[cfg(debug_assertions)]
#[should_panic = "must be the last"]
fn breaking_the_invariant_is_caught() {
    begun(Method::PUT, Version::Http11, RequestBody::Arriving).set_progress(Progress::Answered);
}
