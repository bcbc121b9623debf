//! The budget bounds input too, and drops only those who hold the most.

use std::io::Write;

use handbell::prelude::*;
use handbell::{Backend, Stats};
use suite::{MIB, wait_until};

use crate::measure::*;
use suite::child::{in_child, limit_descriptors};
use suite::rig::*;

on_every_setup!(stored_input_counts, only_the_large_holder_goes);
suite::on_every_backend!(partial_tls_records_count);

/// Leaves all input unread.
fn hoard(on: On, conn: &mut TcpConnection) -> io::Result<()> {
    if let On::Message(_) = on { Ok(()) } else { echo(on, conn) }
}

fn stored_input_counts(setup: Setup) {
    in_child(|| {
        let budget = size(16, 64) * MIB;
        let server = setup.serve_with(move |server| server.buffer_budget(budget), hoard);
        let mut clients: Vec<_> = (0..size(40, 200)).map(|_| server.accept().0).collect();
        let (piece, baseline) = (vec![7; 30_000], Baseline::take());
        for _ in 0..70 {
            clients.retain(|client| client.try_send(&piece).is_ok());
        }
        assert_eq!(server.next_close(), CloseKind::BufferBudget);
        clients.iter().for_each(|client| _ = client.tcp.shutdown(std::net::Shutdown::Write));
        wait_until("all input has been read", || server.stats().open() == 0);
        baseline.assert_within(budget);
    });
}

fn partial_tls_records_count(backend: Backend) {
    in_child(|| {
        const PART: usize = 16_000;
        let (budget, count) = (MIB, 200);
        let server = Setup(backend, Transport::Tls)
            .serve_with(move |server| server.buffer_budget(budget), echo);
        let mut bystander = server.accept().0;
        let clients: Vec<_> = (0..count).map(|_| server.accept().0).collect();
        // The header promises 16,384 bytes.
        let record = [&[23, 3, 3, 0x40, 0][..], &[0; PART]].concat();
        let baseline = Baseline::take();
        for client in &clients {
            (&*client.tcp).write_all(&record).unwrap();
            bystander.ping();
        }
        for _ in 0..count - budget / PART {
            assert_eq!(server.next_close(), CloseKind::BufferBudget);
        }
        bystander.ping();
        assert!(baseline.growth() < count * PART * 2 / 3, "{} bytes", baseline.growth());
    });
}

fn only_the_large_holder_goes(setup: Setup) {
    const UPLOAD: usize = 30_000;
    in_child(|| {
        let (budget, idle, uploads) = (size(16, 64) * MIB, size(50, 9_500), size(100, 200));
        if !limit_descriptors(2 * (idle + uploads) as u64 + 100) {
            return;
        }
        let configure =
            move |server: handbell::ServerBuilder| server.threads(2).buffer_budget(budget);
        let server = setup.serve_with(configure, move |on, conn| {
            match on {
                On::Message(input) if input.peek().starts_with(b"large") => {
                    conn.send_owned(vec![input.take_all()[0]; budget / 16 * 25]);
                }
                On::Message(input) if input.len() < 2 * UPLOAD => {}
                On::Message(input) => conn.send(input.take_all().len().to_string()),
                other => echo(other, conn)?,
            }
            Ok(())
        });
        let _idle: Vec<_> = (0..idle).map(|_| server.accept().0).collect();
        let mut small: Vec<_> = (0..uploads).map(|_| server.accept().0).collect();
        for _ in 0..6 {
            let mut large = server.accept().0;
            let (early, late) = small.split_at(uploads / 2);
            early.iter().for_each(|client| client.send([0; UPLOAD]));
            large.send("large");
            late.iter().for_each(|client| client.send([0; UPLOAD]));
            assert_eq!(server.next_close(), CloseKind::BufferBudget);
            large.expect_reset();
            small.iter().for_each(|client| client.send([0; UPLOAD]));
            small.iter_mut().for_each(|client| client.expect((2 * UPLOAD).to_string()));
        }
        let open = || server.server.loops().iter().map(|it| Stats::of(it).open()).sum::<u64>();
        wait_until("the others are all still open", || open() == (idle + uploads) as u64);
    });
}
