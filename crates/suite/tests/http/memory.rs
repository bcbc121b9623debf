//! Replies that stalled clients have mostly read stay within the server's budget.

use std::io::{self, Read};

use handbell::Backend;
use handbell::http::Http;
use socket2::SockRef;
use suite::MIB;

use crate::rig::*;
use suite::child::{in_child, usage};
use suite::http::*;

suite::on_every_backend!(mostly_read_payloads_stay_within_the_budget);

const BUDGET: usize = 128 * MIB;
const LENGTH: usize = 20_000_000;
const READ: u64 = 17_500_000;

fn mostly_read_payloads_stay_within_the_budget(backend: Backend) {
    suite::needs!(Proc);
    in_child(|| {
        let new = || {
            Http::new(|_, reply| {
                reply.later(|later, conn| {
                    // With small socket buffers, the unread part stays in the process.
                    conn.set_send_buffer_size(128 << 10).unwrap();
                    later.finish(|reply| reply.payload(vec![7; LENGTH]));
                });
            })
        };
        let rig = Setup::plain(backend).listen_with(|builder| builder.buffer_budget(BUDGET), new);
        let stalled = Vec::from_iter((0..40).map(|_| {
            let mut client = rig.client("");
            SockRef::from(client.0.get_ref()).set_recv_buffer_size(128 << 10).unwrap();
            client.send(get("/"));
            assert_eq!(Response::read_head(&mut client.0).status, 200);
            assert_eq!(io::copy(&mut (&mut client.0).take(READ), &mut io::sink()).unwrap(), READ);
            client
        }));
        let peak = usage().peak_resident;
        println!("{} MiB were resident", peak / MIB);
        assert!(peak <= BUDGET * 3 / 2);
        // What they have yet to read fits in the budget, so nobody had to be dropped.
        for mut client in stalled {
            client.0.read_exact(&mut vec![0; LENGTH - READ as usize]).unwrap();
        }
    });
}
