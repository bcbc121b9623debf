//! `echo --websocket`, as a process of its own.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use suite::Process;

use crate::rig::*;
use crate::support::*;

/// A connection that has offered compression, and has had one message echoed.
fn open_and_echo(address: SocketAddr) -> TcpStream {
    let (mut stream, mut answer) = (suite::connect(address), Vec::new());
    let request = format!("{REQUEST}Sec-WebSocket-Extensions: permessage-deflate\r\n\r\n");
    let message = frame(FIN | DEFLATED | TEXT, b"\xf2\x48\xcd\xc9\xc9\x07\x00");
    for (sent, end) in [(request.as_bytes(), &b"\r\n\r\n"[..]), (&message, b"\x81\x05Hello")] {
        stream.write_all(sent).unwrap();
        while !answer.ends_with(end) {
            let mut bytes = [0; 512];
            let len = stream.read(&mut bytes).unwrap();
            assert!(len > 0, "{}", answer.escape_ascii());
            answer.extend(&bytes[..len]);
        }
    }
    stream
}

#[test]
fn it_echoes_across_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("restart");
    let flags = ["--websocket", "--restart-socket", path.to_str().unwrap()];
    let (mut old, address) = Process::serve("echo", &flags);
    let mut peer = peer(address, Transport::Plain);
    say(&mut peer, "before");
    assert_eq!(hear(&mut peer), "before");
    let _new = Process::serve("echo", &flags);
    assert!(old.wait().success());
    say(&mut peer, "after");
    assert_eq!(hear(&mut peer), "after");
}

/// The goal of 320 bytes is the benchmark `ws-idle`. This bound leaves room for the allocator's
/// layout, and none for a buffer or for the HTTP handler that accepted the WebSocket.
#[test]
#[cfg_attr(portable, ignore = "the figure is for epoll, whose table is in the kernel")]
fn an_idle_websocket_keeps_no_buffer() {
    suite::needs!(Proc);
    const COUNT: usize = 10_000;
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    if most < COUNT as nix::libc::rlim_t + 2000 {
        return suite::skip("the limit on descriptors is too low");
    }
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let (server, address) = Process::serve("echo", &["--websocket", "--threads", "0"]);
    // The low descriptors are left to the tests that run beside this one on `select`.
    let open = |_| {
        let lowest = nix::fcntl::FcntlArg::F_DUPFD_CLOEXEC(1024);
        nix::fcntl::fcntl(open_and_echo(address), lowest).unwrap()
    };
    let mut descriptors: Vec<_> = (0..10).map(open).collect();
    let before = server.usage().resident;
    descriptors.extend((0..COUNT).map(open));
    let each = (server.usage().resident - before) / COUNT;
    descriptors.into_iter().for_each(|descriptor| nix::unistd::close(descriptor).unwrap());
    println!("an idle WebSocket takes {each} bytes");
    assert!(each <= 384, "{each} bytes");
}
