//! However a stream is cut, a handler finds the same lines and frames in it.

use std::io::Write;

use handbell::prelude::*;
use handbell::testing::TestLoop;
use proptest::prelude::*;

use suite::rig::*;

type Parser = fn(&mut Input) -> io::Result<Option<Vec<u8>>>;

const MAX: usize = 12;
const LINES: Parser = |input| Ok(input.take_line(MAX)?.map(<[u8]>::to_vec));
const FRAMES: Parser = |input| Ok(input.take_frame(MAX)?.map(<[u8]>::to_vec));
const DELIMITED: Parser = |input| {
    // A search for something else must not confuse the next one.
    let _ = input.len() % 3 == 0 && input.find("\r\r").is_some();
    Ok(input.find("\r\n\r").and_then(|end| Some(input.take(end + 3)?[..end].to_vec())))
};

/// What `parser` finds, one on each line, and whether it refused the stream.
fn parse(parser: Parser, stream: &[u8], cuts: &[usize]) -> (String, bool) {
    let client = TestLoop::new().connect(Script::new(move |on, conn| {
        if let On::Message(input) = on {
            while let Some(message) = parser(input)? {
                writeln!(conn, "{message:?}")?;
            }
        }
        Ok(())
    }));
    let mut rest = stream;
    for &cut in cuts {
        client.send(rest.split_off(..cut.min(rest.len())).unwrap());
    }
    client.send(rest);
    (client.take_text(), client.saw_eof())
}

fn expected(messages: &[Vec<u8>]) -> (String, bool) {
    let good: Vec<_> = messages.iter().take_while(|message| message.len() <= MAX).collect();
    (good.iter().map(|message| format!("{message:?}\n")).collect(), good.len() < messages.len())
}

fn cuts() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(1..9usize, 0..40)
}

proptest! {
    #![proptest_config(suite::seeded(100))]

    #[test]
    fn lines(lines in prop::collection::vec(("[a\r\0]{0,12}[a-z]|", "\r?\n"), 0..8), cuts in cuts()) {
        let stream: String = lines.iter().flat_map(|(line, end)| [line.as_str(), end]).collect();
        let lines: Vec<_> = lines.into_iter().map(|(line, _)| line.into_bytes()).collect();
        prop_assert_eq!(parse(LINES, stream.as_bytes(), &cuts), expected(&lines));
    }

    #[test]
    fn frames(frames in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..14), 0..8), cuts in cuts()) {
        let encode = |frame: &Vec<u8>| [&(frame.len() as u32).to_be_bytes()[..], frame].concat();
        let stream: Vec<_> = frames.iter().flat_map(encode).collect();
        prop_assert_eq!(parse(FRAMES, &stream, &cuts), expected(&frames));
    }

    #[test]
    fn delimiters(stream in "[\r\na]{0,80}", cuts in cuts()) {
        let mut found: Vec<_> = stream.split("\r\n\r").map(|part| format!("{:?}\n", part.as_bytes())).collect();
        found.pop();
        prop_assert_eq!(parse(DELIMITED, stream.as_bytes(), &cuts), (found.concat(), false));
    }
}

#[test]
fn integers_are_big_endian_and_wait_until_they_are_whole() {
    let bytes: Vec<u8> = (1..=18).collect();
    let mut input = Input::new(&bytes);
    assert_eq!(
        (input.peek_u16(), input.take_u8(), input.take_u16()),
        (Some(0x0102), Some(1), Some(0x0203))
    );
    assert_eq!(
        (input.take_u32(), input.take_u64()),
        (Some(0x0405_0607), Some(0x0809_0a0b_0c0d_0e0f))
    );
    assert_eq!((input.take_u32(), input.take(4), input.len()), (None, None, 3));
}

#[test]
fn a_frame_that_is_too_long_is_refused_on_its_length_alone() {
    let error = Input::new(&[255; 4]).take_frame(100).unwrap_err();
    assert_eq!(error.to_string(), "a frame of 4294967295 bytes is longer than 100");
}
