//! How an async connection reads, on the test kit.

use futures_util::{AsyncReadExt, AsyncWriteExt};
use handbell::prelude::*;
use handbell::task;
use handbell::testing::TestLoop;

use crate::rig::{Notes, SECOND, echo};
use suite::rig::Script;

#[test]
fn lines_frames_and_bytes_come_whole_however_the_input_is_cut() {
    let input = b"one\r\n\0\0\0\x03twoQ\x02hi\0\x07rest";
    let typed = handbell::Framing::length(1).at(1);
    for size in 1..=input.len() {
        let test = TestLoop::new();
        let client = test.connect(task::serve(async move |conn| {
            conn.send(conn.read_line(10).await?.unwrap()).await?;
            conn.send_frame(conn.read_frame(10).await?.unwrap()).await?;
            conn.with(|conn| conn.set_framing(typed))?;
            conn.send_message(conn.read_message(typed).await?.unwrap()).await?;
            let number = conn.read_with(|input| Ok(input.take_u16())).await?.unwrap();
            conn.send(number.to_string()).await?;
            echo(conn).await
        }));
        input.chunks(size).for_each(|piece| client.send(piece));
        client.half_close();
        assert_eq!(client.take_text(), "one\0\0\0\x03twoQ\x02hi7rest");
        assert_eq!(client.close_reason().unwrap().kind(), CloseKind::PeerClosed);
    }
}

#[test]
fn a_cancelled_read_loses_no_input() {
    let test = TestLoop::new();
    let client = test.connect(task::serve(async |conn| {
        loop {
            match task::timeout(SECOND, conn.read_line(80)).await {
                Ok(line) => return conn.send(line?.unwrap()).await,
                Err(_) => conn.send(".").await?,
            }
        }
    }));
    for piece in ["ha", "nd", "bell"] {
        client.send(piece);
        test.advance(SECOND);
    }
    client.send("\n");
    assert_eq!(client.take_text(), "...handbell");
}

#[test]
fn a_long_line_or_an_end_inside_one_closes_with_the_error() {
    use io::ErrorKind::{InvalidData, UnexpectedEof};
    for (input, kinds) in [
        ("too long", (CloseKind::Protocol, InvalidData)),
        ("cut", (CloseKind::Truncated, UnexpectedEof)),
    ] {
        let test = TestLoop::new();
        let client = test.connect(task::serve(async |conn| conn.read_line(4).await.map(drop)));
        client.send(input);
        client.half_close();
        let reason = client.close_reason().unwrap();
        assert_eq!((reason.kind(), reason.error().unwrap().kind()), kinds);
    }
}

#[test]
fn a_slow_task_still_reads_everything_after_both_sides_have_ended_their_output() {
    let (test, notes) = (TestLoop::new(), Notes::default());
    let seen = notes.clone();
    let client = test.connect(task::serve(async move |mut conn| {
        conn.write_all(b"request").await?;
        conn.close().await?;
        let (mut first, mut rest) = ([0], String::new());
        conn.read_exact(&mut first).await?;
        task::sleep(60 * SECOND).await;
        conn.read_to_string(&mut rest).await?;
        seen.add(rest);
        seen.add(conn.write(b"more").await.unwrap_err().kind());
        Ok(())
    }));
    assert!(client.take_text() == "request" && client.saw_eof());
    client.send("reply");
    client.half_close();
    test.advance(60 * SECOND);
    assert_eq!(notes.take(), ["eply", "broken pipe"]);
    assert_eq!(client.close_reason().unwrap().kind(), CloseKind::PeerClosed);
}

#[test]
fn the_users_pause_withholds_input_until_it_is_resumed() {
    let test = TestLoop::new();
    let client = test.connect(task::serve(async |conn| {
        conn.read_line(10).await?;
        conn.with(|conn| conn.pause_read())?;
        echo(conn).await
    }));
    client.send("first\nsecond");
    client.half_close();
    assert_eq!(client.take_text(), "");
    test.with(|cx| cx.connection(client.id()).unwrap().resume_read());
    assert!(client.take_text() == "second" && client.saw_eof());
}

#[test]
fn hand_overs_in_both_directions_keep_the_unread_input() {
    let test = TestLoop::new();
    let login = || {
        task::serve(async |conn| {
            conn.send(conn.read_line(10).await?.unwrap().to_ascii_uppercase()).await?;
            conn.with(|conn| conn.hand_over(Script::new(suite::rig::echo)))
        })
    };
    let client = test.connect(Script::new(move |on, conn| {
        if let suite::rig::On::Message(input) = on {
            input.consume(1);
            conn.hand_over(login());
        }
        Ok(())
    }));
    client.send("#ada\nrest");
    client.send(" and more");
    assert!(client.take_text() == "ADArest and more" && !client.saw_eof());
    client.half_close();
    assert_eq!(client.close_reason().unwrap().kind(), CloseKind::PeerClosed);
}

#[test]
fn one_task_reads_while_another_sends() {
    let test = TestLoop::new();
    let client = test.connect(task::serve(async |conn| {
        let conn = std::rc::Rc::new(conn);
        let sender = conn.clone();
        let heartbeats = async move {
            while sender.send(".").await.is_ok() {
                task::sleep(SECOND).await;
            }
        };
        let heart = task::with_context(|cx| task::spawn(cx, heartbeats));
        conn.read_line(10).await?;
        heart.cancel();
        Ok(())
    }));
    test.advance(2 * SECOND);
    client.send("stop\n");
    assert!(client.take_text() == "..." && client.saw_eof());
}

#[test]
fn a_long_line_from_an_upstream_is_not_blamed_on_the_client() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, test) = (listener.local_addr().unwrap(), TestLoop::new());
    let client = test.connect(task::serve(async move |conn| {
        conn.connect(address).await?.read_line(4).await.map(drop)
    }));
    let mut upstream = listener.accept().unwrap().0;
    io::Write::write_all(&mut upstream, b"too long").unwrap();
    test.wait_until(|| client.saw_eof());
    client.half_close();
    assert_eq!(client.close_reason().unwrap().kind(), CloseKind::Handler);
}
