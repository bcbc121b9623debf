//! Connections that each make a full TLS handshake, fetch HTTP hello once, and close.

use std::io::{Read, Write};

use anyhow::{Context, Result, ensure};

use crate::connect::{self, Target};
use crate::http;
use crate::round::{Driver, Round};

/// It makes one connection at a time, since the server's signature takes far longer than the rest.
pub struct Handshakes(pub Target);

impl Handshakes {
    fn visit(&self) -> Result<()> {
        let trust = self.0.trust.as_ref().context("the server does not speak TLS")?;
        let mut stream = connect::open(self.0.address)?;
        let mut tls = trust.handshake(&mut stream)?;
        let mut request = http::REQUEST.to_vec();
        tls.seal(&mut request)?;
        stream.write_all(&request)?;

        let (mut replies, mut count, mut records) = (http::Replies::default(), 0, [0; 4096]);
        while count == 0 {
            let length = stream.read(&mut records)?;
            ensure!(length > 0, "the server closed the connection before its reply");
            tls.open(&records[..length], |text| replies.receive(text).map(|more| count += more))?;
        }
        Ok(stream.write_all(&tls.close()?)?)
    }
}

impl Driver for Handshakes {
    fn batch(&self) -> usize {
        1
    }

    fn drive(&mut self, round: &mut Round) -> Result<()> {
        while round.is_open() {
            if let Some(intended) = round.due() {
                self.visit()?;
                round.tick()?;
                round.record(intended, 1)?;
            }
            round.tick_idle()?;
        }
        Ok(())
    }
}
