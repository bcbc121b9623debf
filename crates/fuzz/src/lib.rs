//! The check that every target makes: how a stream is cut does not change the replies.

use handbell::prelude::*;
use handbell::testing::TestLoop;

/// How many bytes at the front of an input give the lengths of the pieces.
const CUTS: usize = 4;
/// Each piece costs several turns of the loop, so after this many the rest goes as one.
const MAX_PIECES: usize = 48;

/// Sends `data` to one new handler whole, and to another in pieces, and compares what they reply
/// once `tidy` has removed what may differ.
pub fn check_cuts<H: Handler + 'static>(
    data: &[u8],
    new: impl Fn() -> H,
    tidy: fn(&str) -> String,
) {
    let Some((cuts, stream)) = data.split_first_chunk::<CUTS>() else { return };
    let test = TestLoop::new();
    let [whole, cut] = [0, MAX_PIECES].map(|pieces| {
        let (client, mut rest) = (test.connect(new()), stream);
        for &len in cuts.iter().cycle().take(pieces) {
            let Some(piece) = rest.split_off(..=usize::from(len % 32)) else { break };
            client.send(piece);
        }
        client.send(rest);
        client.half_close();
        let replies = tidy(&client.take_text());
        assert!(client.close_reason().is_some(), "the connection outlives its client");
        replies
    });
    assert_eq!(whole, cut);
}

/// A handler that sends back each message that its parser finds, and closes at an error.
pub struct Parses<P>(pub P);

impl<P: FnMut(&mut Input) -> Result<Option<String>, String>> Handler for Parses<P> {
    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        while let Some(outcome) = (self.0)(input).transpose() {
            conn.send(format!("{outcome:?}\n"));
            outcome.map_err(io::Error::other)?;
        }
        Ok(())
    }

    fn on_eof(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        conn.send(format!("{} bytes are left", input.len()));
        conn.close();
        Ok(())
    }
}
