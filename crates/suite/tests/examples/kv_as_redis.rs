//! Sends the same bytes to kv and to a real redis-server, and compares the bytes that come back.

use std::io::Write;
use std::net::{Shutdown, SocketAddr};

use fastrand::Rng;
use handbell::Backend;
use suite::{Process, connect};

use crate::support::{Redis, array, assert_same, read_all, using};

suite::on_every_backend!(hello_switches_the_protocol_as_in_redis);

struct Pair {
    kv: (Process, SocketAddr),
    redis: Redis,
}

impl Pair {
    fn start() -> Option<Self> {
        Self::start_on(Backend::Auto)
    }

    fn start_on(backend: Backend) -> Option<Self> {
        Some(Self { redis: Redis::running()?, kv: Process::serve("kv", &[&using(backend)]) })
    }

    /// Each starts empty. kv gets the bytes in pieces of up to `cut`.
    #[track_caller]
    fn compare(&self, bytes: &[u8], cut: usize) {
        let [ours, theirs] =
            [(self.kv.1, cut), (self.redis.address(), usize::MAX)].map(|(server, cut)| {
                let mut stream = connect(server);
                stream.write_all(b"FLUSHALL\r\n").unwrap();
                bytes.chunks(cut).for_each(|piece| stream.write_all(piece).unwrap());
                // This fails if the server has already closed on a protocol error.
                let _ = stream.shutdown(Shutdown::Write);
                without_identity(read_all(stream))
            });
        if ours != theirs {
            eprintln!("sent: {}", bytes[..bytes.len().min(4000)].escape_ascii());
        }
        assert_same(&ours, &theirs);
    }
}

/// Leaves out the values of `version` and `id` in replies to `HELLO`, in which any two servers differ.
fn without_identity(replies: Vec<u8>) -> Vec<u8> {
    let lines: Vec<_> = replies.split_inclusive(|&byte| byte == b'\n').collect();
    let is_identity = |at: usize| match &lines[..=at] {
        [.., b"version\r\n", _, _] | [.., b"version\r\n", _] => true,
        [.., b"id\r\n", id] => id.starts_with(b":"),
        _ => false,
    };
    (0..lines.len()).filter(|&at| !is_identity(at)).flat_map(|at| lines[at].to_vec()).collect()
}

/// A session on each line, with `;` between its commands.
const SESSIONS: &str = r#"
PING;ping a;Ping a b;ECHO;echo "";ECHO a b;QUIT now;PING
GET;GET a;GET a b;SET a;SET a 1;get a;SET a 2 NX;SET b 2 XX;SET a 3 xx;SET b 4 nx;MGET a b c;MGET
SET a 1 NX XX;SET a 1 NX NX;SET a 1 EX;SET a 1 EX x;SET a 1 EX 0;SET a 1 PX -1;SET a 1 now;DBSIZE
SET a 1 EX 9 PX 9;SET a 1 EX x EX 900;SET a 1 EX 9223372036854775807;SET a 1 PX 9223372036854775807
MSET;MSET a;MSET a 1 b;MSET a 1 b 2 a 3;MGET a b;EXISTS a a c;DEL a a c;DEL;EXISTS;DBSIZE;DBSIZE a
INCR a;INCRBY a -5;INCRBY a +1;INCRBY a 01;INCRBY a -0;INCRBY a 1.0;INCRBY a " 1";INCRBY a;INCR a b
SET a 9223372036854775807;INCR a;INCRBY b -9223372036854775808;INCRBY b -1;INCRBY c 9223372036854775808
SET a "";INCR a;SET a 007;INCR a;SET a "1 ";INCR a;GET a
TTL a;EXPIRE a 9;SET a 1;TTL a;EXPIRE a x;EXPIRE a 9223372036854775807;EXPIRE a -9223372036854775808;TTL a b
SET a 1 EX 900;SET a 2;TTL a;EXPIRE a 0;EXISTS a;SET a 1;EXPIRE a -1;DBSIZE
SET a 1;EXPIRE a 900 XX;EXPIRE a 900 GT;EXPIRE a 900 NX;INCR a;EXPIRE a 9000 NX;EXPIRE a 9000 LT;EXPIRE a 9000 gt
EXPIRE a 9 NX XX;EXPIRE a 9 GT LT;EXPIRE a x soon;EXPIRE a 9 "soon\r\n";EXPIRE a 9 "a\nb"
SET a 1;FLUSHALL now;FLUSHALL sync async;DBSIZE;FLUSHALL Async;DBSIZE
RING;RING a "b c";"" a;"a\r\nb" "c\nd";RING "a\x00b" c;; ;PING
ECHO "\x41\xzz\n\a\q\"";ECHO 'it\'s \n';ECHO a"b c";ECHO a\n;  ECHO   a  
ECHO "a;PING
ECHO "a"b;PING
ECHO 'a'b;PING
*0;*-1;*1;$4;PING;*1;$0;;PING
*x;PING
*;PING
*+1;PING
*2147483648;PING
*1;PING
*1;;PING
*1;$-1;PING
*1;$;PING
*1;$04;PING
*1;$536870913;PING
*2;$4;ECHO;$536870912;unfinished
*1;$4;PINGxxPING
"#;

#[test]
fn commands_and_protocol_errors_get_the_same_replies() {
    let Some(pair) = Pair::start() else { return };
    for session in SESSIONS.lines() {
        for (end, cut) in [("\r\n", usize::MAX), ("\r\n", 1), ("\n", usize::MAX)] {
            pair.compare((session.replace(';', end) + end).as_bytes(), cut);
        }
    }
    let long = "x".repeat(200);
    pair.compare(&array(&[&long[..], &long[..100], &long, &long]), 7);
    // Just one byte too long, so that Redis has read it all when it closes.
    for (done, start) in [("", ""), ("", "*"), ("*1\r\n", "$")] {
        pair.compare([done, start, &"1".repeat(65_537 - start.len())].concat().as_bytes(), 1000);
    }
}

const HELLO_SESSIONS: &str = r#"HELLO;GET a;HELLO 2;GET a;hello 3;GET a;HELLO;GET a;HELLO 2;GET a
HELLO 3;SET a 1;SET a 2 NX;SET b 2 XX;MGET a b;TTL b;EXISTS a;INCR a;PING;PING a;ECHO a;RING;QUIT
HELLO 1;HELLO 4;HELLO -3;HELLO x;HELLO 03;HELLO "";HELLO AUTH default a;GET a;HELLO 3;HELLO 4;GET a
HELLO 3 AUTH;HELLO 3 AUTH default;HELLO 3 SETNAME;HELLO 3 now;HELLO 3 "a\r\nb";HELLO 3 "a\x00b";GET a
HELLO 3 AUTH nobody a;HELLO 3 AUTH Default a;HELLO 3 SETNAME "a b";HELLO 3 SETNAME "\xff";GET a
HELLO 3 AUTH nobody a now;HELLO 3 SETNAME "a b" now;HELLO 3 SETNAME "a b" AUTH nobody a;GET a
HELLO 3 auth default a setname b;GET a;HELLO 2 SETNAME "" AUTH default "";GET a"#;

fn hello_switches_the_protocol_as_in_redis(backend: Backend) {
    let Some(pair) = Pair::start_on(backend) else { return };
    // Each session has a new connection, so this also shows that the protocol is a client's own.
    for session in HELLO_SESSIONS.lines() {
        pair.compare((session.replace(';', "\r\n") + "\r\n").as_bytes(), usize::MAX);
    }
}

#[test]
fn every_session_gets_the_same_replies_in_resp3() {
    let Some(pair) = Pair::start() else { return };
    for session in SESSIONS.lines() {
        pair.compare(format!("HELLO 3;{session};").replace(';', "\r\n").as_bytes(), usize::MAX);
    }
}

#[test]
fn info_is_a_verbatim_string_in_resp3() {
    let Some(pair) = Pair::start() else { return };
    for server in [pair.kv.1, pair.redis.address()] {
        let mut stream = connect(server);
        stream.write_all(b"HELLO 3\r\nINFO\r\nQUIT\r\n").unwrap();
        let replies = String::from_utf8(read_all(stream)).unwrap();
        let (length, rest) = replies.split_once("\r\n=").unwrap().1.split_once("\r\n").unwrap();
        assert!(rest.starts_with("txt:# Server\r\n"), "{rest}");
        assert_eq!(&rest[length.parse().unwrap()..], "\r\n+OK\r\n");
    }
}

/// TTL is left out, and times are far apart or already past, so that the clock has no say.
fn random_words(rng: &mut Rng) -> Vec<Vec<u8>> {
    const SHAPES: &str = "ping v|echo v|get k|set k v|set k v o|set k v u t|set k v u t o|mget k k k|\
        mset k v k v|del k k|exists k k|incr k|incrby k v|expire k t|expire k t o|dbsize|ring v v";
    let pick = |rng: &mut Rng, from: &'static str| {
        rng.choice(from.split('|').collect::<Vec<_>>()).unwrap()
    };
    let mut shape: Vec<_> = pick(rng, SHAPES).split(' ').collect();
    match rng.u8(..12) {
        0 => shape.truncate(rng.usize(1..=shape.len())),
        1 => shape.push("v"),
        _ => {}
    }
    let word = |slot: &str| match slot {
        "k" => pick(rng, "a|A|b c|").into(),
        "v" if rng.bool() => (0..rng.u8(..9)).map(|_| rng.u8(..)).collect(),
        "v" => pick(rng, "0|1|-7|+1|9223372036854775807|-9223372036854775808|it's|\\").into(),
        "o" => pick(rng, "nx|NX|xx|Xx|ex").into(),
        "u" => pick(rng, "ex|EX|px|pX").into(),
        "t" => pick(rng, "9000000|9000000|0|-1|x|9223372036854775807").into(),
        name => name.bytes().map(|letter| letter - 32 * rng.u8(..2)).collect(),
    };
    shape.into_iter().map(word).collect()
}

fn inline(words: &[Vec<u8>], rng: &mut Rng) -> Vec<u8> {
    let mut line = Vec::new();
    for word in words {
        let has_none_of = |bytes: &[u8]| !word.iter().any(|byte| bytes.contains(byte));
        match rng.u8(..3) {
            0 if !word.is_empty() && has_none_of(b"\0\n\r\t\x0b\x0c \"'") => line.extend(word),
            1 if has_none_of(b"\0\n\\'") => line.extend([b"'", &word[..], b"'"].concat()),
            _ => write!(line, "\"{}\"", word.escape_ascii()).unwrap(),
        }
        line.extend(rng.choice([" ", "  ", "\t"]).unwrap().bytes());
    }
    line.extend(rng.choice(["\r\n", "\n", "\r\n\r\n"]).unwrap().bytes());
    line
}

#[test]
fn random_sessions_in_any_cuts_get_the_same_replies() {
    let Some(pair) = Pair::start() else { return };
    let rng = &mut Rng::with_seed(2007);
    for _ in 0..200 {
        let mut session = Vec::new();
        for _ in 0..40 {
            let words = random_words(rng);
            session.extend(if rng.bool() { array(&words) } else { inline(&words, rng) });
        }
        // Half of the sessions end in a request with one wrong byte.
        if rng.bool() {
            let words = [b"echo".to_vec(), b"a 'b".to_vec()];
            let mut last = if rng.bool() { array(&words) } else { inline(&words, rng) };
            let place = rng.usize(..last.len());
            last[place] = *rng.choice(b"*$-09\r\n \"'\\x").unwrap();
            session.extend(last);
        }
        pair.compare(&session, rng.usize(1..200));
    }
}
