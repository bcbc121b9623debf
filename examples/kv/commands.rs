//! The commands, with the replies and errors of Redis 7.0.

use std::ops::RangeInclusive;

use handbell::Stats;
use handbell::prelude::*;

use crate::reply::{Protocol, Replies};
use crate::request::{Words, integer};
use crate::store::{Store, Time};

/// The text of an error reply.
type Outcome = Result<(), Vec<u8>>;
type Command = fn(&mut Replies, &mut Store, Words) -> Outcome;

const OK: &str = "+OK\r\n";
/// The version of Redis whose replies these are.
const VERSION: &str = "7.0.0";
const SYNTAX: &str = "syntax error";
const ANY: usize = usize::MAX;

/// Each command, and how many arguments it takes.
const COMMANDS: &[(&str, RangeInclusive<usize>, Command)] = &[
    ("get", 1..=1, values),
    ("set", 2..=ANY, set),
    ("mget", 1..=ANY, mget),
    ("mset", 2..=ANY, mset),
    ("del", 1..=ANY, |out, store, words| {
        count(out, words.from(1).filter(|key| store.remove(key)).count())
    }),
    ("exists", 1..=ANY, |out, store, words| {
        count(out, words.from(1).filter(|key| store.get(key).is_some()).count())
    }),
    ("incr", 1..=1, increment),
    ("incrby", 2..=2, increment),
    ("expire", 2..=ANY, expire),
    ("ttl", 1..=1, ttl),
    ("ping", 0..=1, echo),
    ("echo", 1..=1, echo),
    ("dbsize", 0..=0, |out, store, _| count(out, store.len())),
    ("flushall", 0..=ANY, flush),
    ("info", 0..=ANY, info),
    ("hello", 0..=ANY, hello),
    ("quit", 0..=ANY, quit),
];

pub fn run(out: &mut Replies, store: &mut Store, words: Words) {
    let asked = words.get(0);
    let outcome =
        match COMMANDS.iter().find(|(name, ..)| asked.eq_ignore_ascii_case(name.as_bytes())) {
            Some((_, arguments, command)) if arguments.contains(&(words.len() - 1)) => {
                command(out, store, words)
            }
            Some((name, ..)) => Err(wrong_count(name)),
            // A web page is making a browser talk to us, and its body must not run as commands.
            None if is(asked, "post") || is(asked, "host:") => return out.conn.close(),
            None => Err(unknown(words)),
        };
    outcome.unwrap_or_else(|text| out.error(&text));
}

/// Up to the first zero byte, as Redis compares and quotes words.
fn c_string(word: &[u8], most: usize) -> &[u8] {
    &word[..word.iter().take(most).take_while(|&&byte| byte != 0).count()]
}

fn is(word: &[u8], option: &str) -> bool {
    c_string(word, ANY).eq_ignore_ascii_case(option.as_bytes())
}

fn wrong_count(name: &str) -> Vec<u8> {
    format!("wrong number of arguments for '{name}' command").into()
}

fn unknown(words: Words) -> Vec<u8> {
    let mut quoted = Vec::new();
    for word in words.from(1) {
        if quoted.len() < 128 {
            quoted.extend([b"'", c_string(word, 128 - quoted.len()), b"' "].concat());
        }
    }
    [b"unknown command '", c_string(words.get(0), 128), b"', with args beginning with: ", &quoted]
        .concat()
}

fn parse(word: &[u8]) -> Result<i64, &'static str> {
    integer(word).ok_or("value is not an integer or out of range")
}

fn count(out: &mut Replies, value: impl itoa::Integer) -> Outcome {
    out.integer(value);
    Ok(())
}

fn ok(out: &mut Replies) -> Outcome {
    out.conn.send(OK);
    Ok(())
}

fn values(out: &mut Replies, store: &mut Store, words: Words) -> Outcome {
    words.from(1).for_each(|key| out.value(store.get(key).map(|entry| &entry.value)));
    Ok(())
}

fn mget(out: &mut Replies, store: &mut Store, words: Words) -> Outcome {
    out.array(words.len() - 1);
    values(out, store, words)
}

#[derive(Clone, Copy, PartialEq)]
enum Condition {
    Absent,
    Present,
}

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Seconds = 1000,
    Milliseconds = 1,
}

fn later(now: Time, amount: i64, unit: Unit) -> Option<Time> {
    amount.checked_mul(unit as i64)?.checked_add(now.0).map(Time)
}

fn set(out: &mut Replies, store: &mut Store, words: Words) -> Outcome {
    let (mut condition, mut unit, mut amount) = (None, None, None);
    let mut options = words.from(3);
    while let Some(option) = options.next() {
        // An option may be repeated, but not contradicted.
        let consistent = if is(option, "nx") || is(option, "xx") {
            let wanted = if is(option, "nx") { Condition::Absent } else { Condition::Present };
            *condition.get_or_insert(wanted) == wanted
        } else if is(option, "ex") || is(option, "px") {
            let wanted = if is(option, "ex") { Unit::Seconds } else { Unit::Milliseconds };
            amount = options.next();
            *unit.get_or_insert(wanted) == wanted && amount.is_some()
        } else {
            false
        };
        consistent.then_some(()).ok_or(SYNTAX)?;
    }
    let mut expires = None;
    if let Some((amount, unit)) = amount.map(parse).transpose()?.zip(unit) {
        let time = later(store.now, amount, unit).filter(|_| amount > 0);
        expires = Some(time.ok_or("invalid expire time in 'set' command")?);
    }
    if condition
        .is_some_and(|wanted| store.get(words.get(1)).is_some() != (wanted == Condition::Present))
    {
        out.null();
        return Ok(());
    }
    store.set(words.get(1), Payload::copy_from(words.get(2)), expires);
    ok(out)
}

fn mset(out: &mut Replies, store: &mut Store, words: Words) -> Outcome {
    if words.len().is_multiple_of(2) {
        return Err(wrong_count("mset"));
    }
    for (key, value) in words.from(1).zip(words.from(2)).step_by(2) {
        store.set(key, Payload::copy_from(value), None);
    }
    ok(out)
}

fn increment(out: &mut Replies, store: &mut Store, words: Words) -> Outcome {
    let step = words.from(2).next().map_or(Ok(1), parse)?;
    let (old, expires) =
        store.get(words.get(1)).map_or((Ok(0), None), |entry| (parse(&entry.value), entry.expires));
    let new = old?.checked_add(step).ok_or("increment or decrement would overflow")?;
    store.set(words.get(1), new.to_string().into(), expires);
    count(out, new)
}

fn expire(out: &mut Replies, store: &mut Store, words: Words) -> Outcome {
    const OPTIONS: [&str; 4] = ["nx", "xx", "gt", "lt"];
    if let Some(other) = words.from(3).find(|word| !OPTIONS.iter().any(|option| is(word, option))) {
        let mut text = [b"Unsupported option ", c_string(other, ANY)].concat();
        while text.pop_if(|byte| matches!(byte, b'\r' | b'\n')).is_some() {}
        return Err(text);
    }
    let [nx, xx, gt, lt] = OPTIONS.map(|option| words.from(3).any(|word| is(word, option)));
    if nx && (xx || gt || lt) {
        return Err("NX and XX, GT or LT options at the same time are not compatible".into());
    } else if gt && lt {
        return Err("GT and LT options at the same time are not compatible".into());
    }
    let time = later(store.now, parse(words.get(2))?, Unit::Seconds)
        .ok_or("invalid expire time in 'expire' command")?;
    let allowed = store.get(words.get(1)).filter(|entry| match entry.expires {
        None => !xx && !gt,
        Some(old) => !nx && (!gt || time > old) && (!lt || time < old),
    });
    let Some(value) = allowed.map(|entry| entry.value.clone()) else { return count(out, 0) };
    if time <= store.now {
        store.remove(words.get(1));
    } else {
        store.set(words.get(1), value, Some(time));
    }
    count(out, 1)
}

fn ttl(out: &mut Replies, store: &mut Store, words: Words) -> Outcome {
    let now = store.now;
    let left = |expires: Time| (expires.0 - now.0 + 500) / 1000;
    count(out, store.get(words.get(1)).map_or(-2, |entry| entry.expires.map_or(-1, left)))
}

fn echo(out: &mut Replies, _: &mut Store, words: Words) -> Outcome {
    match words.from(1).next() {
        Some(text) => out.string(text),
        None => out.conn.send("+PONG\r\n"),
    }
    Ok(())
}

fn flush(out: &mut Replies, store: &mut Store, words: Words) -> Outcome {
    if words.len() > 2 || !words.from(1).all(|mode| is(mode, "sync") || is(mode, "async")) {
        return Err(SYNTAX.into());
    }
    store.clear();
    ok(out)
}

fn info(out: &mut Replies, store: &mut Store, _: Words) -> Outcome {
    let clients = Stats::of(&out.conn.context().handle()).open();
    let (process, keys, expiring) = (std::process::id(), store.len(), store.expiring());
    let text = format!(
        "# Server\r\nserver_name:handbell-kv\r\nredis_version:{VERSION}\r\nprocess_id:{process}\r\n\r\n\
         # Clients\r\nconnected_clients:{clients}\r\n\r\n\
         # Keyspace\r\ndb0:keys={keys},expires={expiring}\r\n"
    );
    out.verbatim(&text);
    Ok(())
}

/// Chooses the protocol, and describes the server. As in a Redis with no password, the user
/// `default` may give any password. A client's name is checked and then dropped.
fn hello(out: &mut Replies, _: &mut Store, words: Words) -> Outcome {
    let mut arguments = words.from(1);
    let protocol = match arguments.next().map(integer) {
        None => out.session.protocol,
        Some(Some(2)) => Protocol::Resp2,
        Some(Some(3)) => Protocol::Resp3,
        Some(Some(_)) => return Err("-NOPROTO unsupported protocol version".into()),
        Some(None) => return Err("Protocol version is not an integer or out of range".into()),
    };
    while let Some(option) = arguments.next() {
        if is(option, "auth") && arguments.len() >= 2 {
            let (user, _password) = (arguments.next(), arguments.next());
            if user != Some(b"default") {
                return Err("-WRONGPASS invalid username-password pair or user is disabled.".into());
            }
        } else if is(option, "setname") && arguments.len() >= 1 {
            if !arguments.next().is_some_and(|name| name.iter().all(u8::is_ascii_graphic)) {
                return Err(
                    "Client names cannot contain spaces, newlines or special characters.".into()
                );
            }
        } else {
            return Err([b"Syntax error in HELLO option '", c_string(option, ANY), b"'"].concat());
        }
    }
    out.session.protocol = protocol;
    out.map(7);
    ["server", "redis", "version", VERSION, "proto"].iter().for_each(|text| out.string(text));
    out.integer(protocol as u8);
    out.string("id");
    out.integer(out.session.id);
    ["mode", "standalone", "role", "master", "modules"].iter().for_each(|text| out.string(text));
    out.array(0);
    Ok(())
}

fn quit(out: &mut Replies, _: &mut Store, _: Words) -> Outcome {
    out.conn.send(OK);
    out.conn.close();
    Ok(())
}
