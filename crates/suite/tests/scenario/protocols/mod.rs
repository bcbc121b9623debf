//! HTTP, compressed WebSockets in rooms, and STARTTLS, with or without TLS, through deploys that change
//! the loops.
//!
//! Each client knows exactly what it is owed, and can be in the middle of a message at a deploy.

mod clients;
mod server;

use clients::{Browser, Mailer, Player};
use fastrand::Rng;
use handbell::Backend;
use server::Site;
use suite::rig::{Setup, Transport};

/// The rooms, and how many messages each has had.
type Rooms = [(&'static str, u64); 3];

pub fn run(seed: u64, backend: Backend) {
    let rng = &mut Rng::with_seed(seed);
    let transport = if rng.bool() { Transport::Tls } else { Transport::Plain };
    let site = Site::new(Setup(backend, transport));
    let mut server = site.start(rng.usize(..4));
    let [web, mail] = [0, 1].map(|index| server.server.local_addrs()[index].as_inet().unwrap());
    let (web, mail) = ((web, transport), (mail, Transport::Plain));
    let mut rooms: Rooms = [("red", 0), ("green", 0), ("blue", 0)];
    let mut players: Vec<_> = (0..4).map(|_| Player::join(web, rng.usize(..2), &rooms)).collect();
    let (mut browser, mut mailer) = (Browser::new(web), Mailer::new(mail));

    for _ in 0..rng.usize(5..30) {
        let player = rng.usize(..players.len());
        match rng.u32(..20) {
            0..3 => browser.begin(rng),
            3..6 => browser.finish(),
            6..9 => players[player].begin(rng),
            9..12 => finish_message(&mut players, player, &mut rooms),
            12 => players.push(Player::join(web, rng.usize(..rooms.len()), &rooms)),
            13..15 => mailer.talk(rng),
            15 => mailer.start_tls(),
            16 => Mailer::new(mail).smuggle(),
            _ => {
                let old = std::mem::replace(&mut server, site.start(rng.usize(..4)));
                old.wait_until_stopped();
            }
        }
    }

    browser.finish();
    mailer.talk(rng);
    for player in 0..players.len() {
        players[player].begin(rng);
        finish_message(&mut players, player, &mut rooms);
    }
    drop((players, browser, mailer));
    suite::wait_until("the budget's charge is zero", || server.server.buffered_bytes() == 0);
    server.server.shutdown(suite::PATIENCE);
    server.wait_until_stopped();
}

/// Every member of the room must hear the message, with the room's next number.
fn finish_message(players: &mut [Player], speaker: usize, rooms: &mut Rooms) {
    let Some(text) = players[speaker].finish() else { return };
    let room = players[speaker].room;
    rooms[room].1 += 1;
    for member in players.iter_mut().filter(|it| it.room == room) {
        member.expect(&format!("{} {text}", rooms[room].1));
    }
}
