//! Channels on descriptors of all kinds, and UDP.

use std::io::{Read, Write};
use std::net::{Shutdown, UdpSocket};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use handbell::prelude::*;
use handbell::{Backend, Channel, ChannelId, Event, Interest, Trigger, UdpChannel};

use suite::rig::*;

suite::on_every_backend!(
    each_trigger_reports_as_often_as_it_says,
    events_say_what_happened,
    a_timeout_fires_only_in_silence,
    a_regular_file_is_always_ready,
    a_channel_removed_in_the_same_turn_is_not_called,
    udp_replies_and_reports_truncation,
);

/// A loop with one channel, which reads nothing and reports its events.
struct Watch {
    event_loop: EventLoop,
    id: ChannelId,
    events: mpsc::Receiver<Event>,
}

impl Watch {
    fn new(backend: Backend, channel: Channel<impl AsFd + 'static>) -> io::Result<Self> {
        let (mut event_loop, (sender, events)) = (event_loop(backend), mpsc::channel());
        let id =
            channel.register(event_loop.context(), move |_, event, _| _ = sender.send(event))?;
        Ok(Self { event_loop, id, events })
    }

    fn turns(&mut self, turns: usize) -> Vec<Event> {
        (0..turns).for_each(|_| _ = self.event_loop.run_once(Some(Duration::ZERO)).unwrap());
        self.events.try_iter().collect()
    }

    fn set_interest(&mut self, interest: Interest) {
        self.event_loop.context().set_interest(self.id, interest).unwrap();
    }
}

fn each_trigger_reports_as_often_as_it_says(backend: Backend) {
    for (trigger, at_first, after_more) in [
        (Trigger::Level, 3, 3),
        (Trigger::Exclusive, 3, 3),
        (Trigger::Edge, 1, 1),
        (Trigger::OneShot, 1, 0),
    ] {
        let (near, mut far) = UnixStream::pair().unwrap();
        let watch = Watch::new(backend, Channel::new(near).trigger(trigger));
        if trigger == Trigger::Edge && matches!(backend, Backend::Poll | Backend::Select) {
            let error = watch.err().unwrap();
            assert!(
                error.kind() == io::ErrorKind::Unsupported && error.to_string().contains("edge"),
                "{error}"
            );
            continue;
        }
        let mut watch = watch.unwrap();
        assert!(watch.turns(1).is_empty());
        for expected in [at_first, after_more] {
            far.write_all(b"!").unwrap();
            assert_eq!(watch.turns(3).len(), expected, "{trigger:?}");
        }
        watch.set_interest(Interest::None);
        assert!(watch.turns(1).is_empty());
        watch.set_interest(Interest::Read);
        assert_eq!(watch.turns(3).len(), at_first, "{trigger:?}");
    }
}

fn events_say_what_happened(backend: Backend) {
    let flags = |event: &Event| {
        [
            event.is_readable(),
            event.is_writable(),
            event.is_peer_closed(),
            event.is_hang_up(),
            event.is_error(),
        ]
        .map(u8::from)
    };
    let (near, far) = UnixStream::pair().unwrap();
    let own = near.try_clone().unwrap();
    let mut watch = Watch::new(backend, Channel::new(near).interest(Interest::ReadWrite)).unwrap();
    assert_eq!(flags(&watch.turns(1)[0]), [0, 1, 0, 0, 0]);
    watch.set_interest(Interest::Read);
    far.shutdown(Shutdown::Write).unwrap();
    assert_eq!(flags(&watch.turns(1)[0]), [1, 0, 1, 0, 0]);
    own.shutdown(Shutdown::Write).unwrap();
    assert_eq!(flags(&watch.turns(1)[0]), [1, 0, 1, 1, 0]);

    let (reader, writer) = io::pipe().unwrap();
    let mut watch = Watch::new(backend, Channel::new(writer).interest(Interest::Write)).unwrap();
    drop(reader);
    // A child that another test is starting may hold the other end for a moment.
    suite::wait_until("the pipe fails", || {
        let event = watch.turns(1)[0];
        // On macOS and FreeBSD, poll calls this a hang-up.
        event.is_error() || (!cfg!(target_os = "linux") && event.is_hang_up())
    });
}

fn a_timeout_fires_only_in_silence(backend: Backend) {
    let ((near, mut far), start) = (UnixStream::pair().unwrap(), Instant::now());
    let mut watch = Watch::new(backend, Channel::new(near).timeout(10 * MILLISECOND)).unwrap();
    let mut event = None;
    run_until(&mut watch.event_loop, || {
        watch.events.try_recv().map(|first| event = Some(first)).is_ok()
    });
    assert!(event.unwrap().is_timeout() && start.elapsed() >= 10 * MILLISECOND);

    far.write_all(b"!").unwrap();
    while start.elapsed() < 50 * MILLISECOND {
        assert!(watch.turns(1).iter().all(|event| event.is_readable() && !event.is_timeout()));
    }
}

fn a_regular_file_is_always_ready(backend: Backend) {
    let mut watch = Watch::new(backend, Channel::new(tempfile::tempfile().unwrap())).unwrap();
    watch.event_loop.run_once(None).unwrap();
    assert_eq!(watch.turns(2).iter().filter(|event| event.is_readable()).count(), 3);
    watch.event_loop.context().remove_channel(watch.id);
    assert!(watch.turns(1).is_empty());
    assert!(watch.event_loop.context().set_interest(watch.id, Interest::Read).is_err());
}

fn a_channel_removed_in_the_same_turn_is_not_called(backend: Backend) {
    let (mut event_loop, (sender, calls)) = (event_loop(backend), mpsc::channel());
    let ids = LoopState::new(&[event_loop.handle()], |_, _| Vec::new());
    let fars = [(); 2].map(|()| {
        let ((near, mut far), sender, all) =
            (UnixStream::pair().unwrap(), sender.clone(), ids.clone());
        far.write_all(b"!").unwrap();
        let remove_both = move |mut near: &UnixStream, _, cx: &mut Context| {
            all.with(cx, |ids, cx| ids.iter().for_each(|&id| cx.remove_channel(id)));
            sender.send(near.read(&mut [0]).unwrap()).unwrap();
        };
        let id = Channel::new(near).register(event_loop.context(), remove_both).unwrap();
        ids.with(event_loop.context(), |ids, _| ids.push(id));
        far
    });
    event_loop.run_once(None).unwrap();
    assert_eq!(calls.try_iter().collect::<Vec<_>>(), [1]);
    for mut far in fars {
        assert!(!matches!(far.read(&mut [0]), Ok(1)), "both descriptors are closed");
    }
}

fn udp_replies_and_reports_truncation(backend: Backend) {
    let [server, client] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    client.connect(server.local_addr().unwrap()).unwrap();
    client.set_read_timeout(Some(suite::PATIENCE)).unwrap();
    let looper = loop_thread(backend);
    ask(&looper.handle(), |cx| {
        UdpChannel::new(server).max_datagram(4).register(cx, |datagram, _| {
            let text = String::from_utf8_lossy(datagram.bytes());
            datagram
                .reply(format!("{text} {} {}", datagram.is_truncated(), datagram.peer_addr()))
                .unwrap();
        })
    })
    .unwrap();
    for (sent, answer) in [("", " false"), ("ding", "ding false"), ("dingdong", "ding true")] {
        client.send(sent.as_bytes()).unwrap();
        let mut reply = [0; 64];
        let len = client.recv(&mut reply).unwrap();
        assert_eq!(reply[..len], *format!("{answer} {}", client.local_addr().unwrap()).as_bytes());
    }
}
