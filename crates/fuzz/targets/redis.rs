//! Fuzzes the `kv` example's parser of the Redis protocol.

#![no_main]

#[allow(dead_code, reason = "the example uses the rest")]
#[path = "../../../examples/kv/request.rs"]
mod request;

use handbell::{Handler, Input};
use handbell_fuzz::{Parses, check_cuts};

fn handler() -> impl Handler {
    let mut parser = request::RequestParser::default();
    Parses(move |input: &mut Input| {
        let mut scratch = Vec::new();
        let words = parser.take(input, &mut scratch);
        let words = words.map_err(|error| error.text().escape_ascii().to_string())?;
        Ok(words.map(|words| {
            assert!(words.len() > 0, "a request has a command");
            format!("{:?}", words.from(0).collect::<Vec<_>>())
        }))
    })
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| check_cuts(data, handler, str::to_owned));
