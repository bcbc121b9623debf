//! What is published to a member comes before what is then done to it.

use suite::rig::{On, Setup, on_every_setup};

use super::*;

on_every_setup!(a_close_delivers_what_was_published_before_it);

type End = fn(&mut TcpConnection) -> io::Result<()>;

fn a_close_delivers_what_was_published_before_it(setup: Setup) {
    let ends: [End; 4] = [
        |conn| {
            conn.close();
            Ok(())
        },
        |conn| {
            conn.shutdown();
            Ok(())
        },
        |conn| Ok(conn.handle().close()?),
        |_| Err(io::Error::other("cheated")),
    ];
    for end in ends {
        let topics = Topics::new();
        let server = setup.serve(move |on, conn| {
            if let On::Open = on {
                conn.subscribe(&topics, "game");
                topics.publish("game", "game over")?;
                end(conn)?;
            }
            Ok(())
        });
        server.connect().expect_last("game over");
    }
}

#[test]
fn a_direct_send_and_an_unsubscribe_keep_their_place() {
    let (test, topics) = (TestLoop::new(), Topics::new());
    let [sender, other] = [(); 2].map(|()| member(&test, &topics, &["a"], Subscription::new()));
    with_conn(&test, &sender, |conn| {
        topics.publish("a", "1").unwrap();
        conn.send("2");
        topics.publish("a", "3").unwrap();
        conn.unsubscribe(&topics, "a");
        topics.publish("a", "4").unwrap();
    });
    assert_eq!([sender.take_text(), other.take_text()], ["123", "134"]);
}
