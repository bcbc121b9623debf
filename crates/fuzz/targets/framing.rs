//! Fuzzes lines, frames and searches for a delimiter, mixed on one connection.

#![no_main]

use handbell::{Handler, Input};
use handbell_fuzz::{Parses, check_cuts};

const MAX: usize = 40;

/// Each two bits of `kinds`, in turn, choose how the next message is framed.
fn handler(mut kinds: u8) -> impl Handler {
    Parses(move |input: &mut Input| {
        let message = match kinds % 4 {
            0 => input.take_line(MAX),
            1 => input.take_frame(MAX),
            kind => {
                let end: &[u8] = if kind == 2 { b"\r\n\r\n" } else { b"aab" };
                let found = input.find(end);
                assert_eq!(found, input.peek().windows(end.len()).position(|here| here == end));
                Ok(found.and_then(|at| input.take(at + end.len())))
            }
        };
        Ok(message.map_err(|error| error.to_string())?.map(|message| {
            assert!(kinds % 4 > 1 || message.len() <= MAX);
            kinds = kinds.rotate_right(2);
            message.escape_ascii().to_string()
        }))
    })
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let [kinds, rest @ ..] = data {
        check_cuts(rest, || handler(*kinds), str::to_owned);
    }
});
