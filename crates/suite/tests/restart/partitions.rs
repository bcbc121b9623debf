//! Loop state in a restart: each partition and its connections arrive on one loop.

use std::collections::{BTreeSet, HashMap};
use std::net::{SocketAddr, TcpStream};

use handbell::http::Http;
use handbell::prelude::*;
use handbell::ws::{Message, WsConfig, WsConnection, WsHandler};
use handbell::{Backend, EventLoopThread, Partition, Restart, Saved};
use tungstenite::WebSocket;

use crate::support::*;

suite::on_every_backend!(
    rooms_stay_whole_with_more_loops_and_with_fewer,
    a_successor_that_cannot_restore_a_partition_fails_and_nothing_is_lost,
);

#[derive(Default)]
struct Room {
    /// How many messages it has had.
    count: u8,
    members: BTreeSet<ConnId>,
}

type Rooms = HashMap<String, Room>;

/// A WebSocket whose first message names its room. Each later one gets that room's two counts.
struct Player {
    rooms: LoopState<Rooms>,
    room: String,
}

impl WsHandler<Rooms> for Player {
    fn on_open(&mut self, ws: &mut WsConnection, rooms: &mut Rooms) -> io::Result<()> {
        if !self.room.is_empty() {
            rooms.entry(self.room.clone()).or_default().members.insert(ws.id());
        }
        Ok(())
    }

    fn on_message(
        &mut self,
        ws: &mut WsConnection,
        rooms: &mut Rooms,
        message: Message,
    ) -> io::Result<()> {
        let text = str::from_utf8(message.as_bytes()).unwrap();
        let Some(room) = rooms.get_mut(&self.room) else {
            let next =
                Self { rooms: self.rooms.clone(), room: text.into() }.with_state(&self.rooms);
            return ws.move_to(self.rooms.loop_for(text), move |_| next);
        };
        assert_eq!(*self.rooms.loop_for(&self.room), ws.context().handle());
        room.count += 1;
        ws.send(&*format!("{} members, message {}", room.members.len(), room.count));
        if text == "pause" {
            ws.pause_read();
        } else if text == "hold" {
            let hold = ws.hold();
            ws.context().run_after(std::time::Duration::from_secs(2), |_| drop(hold));
        }
        Ok(())
    }

    fn on_close(
        &mut self,
        ws: &mut WsConnection,
        rooms: &mut Rooms,
        _: &handbell::ws::CloseStatus,
        _: &CloseReason,
    ) {
        if let Some(room) = rooms.get_mut(&self.room) {
            room.members.remove(&ws.id());
        }
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some(self.room.clone().into())
    }

    fn restore(&mut self, saved: &[u8]) -> io::Result<()> {
        self.room = String::from_utf8(saved.into()).map_err(io::Error::other)?;
        Ok(())
    }
}

fn save(rooms: &Rooms) -> Vec<Partition> {
    rooms.iter().map(|(name, it)| Partition::new(name, [it.count], it.members.clone())).collect()
}

type Configure = fn(Restart, &LoopState<Rooms>) -> Restart;

const USUAL: Configure = |restart, rooms| {
    restart.loop_state(rooms, save, |rooms, name, saved| {
        assert!(rooms.insert(name.into(), Room { count: saved[0], ..Room::default() }).is_none());
        Ok(())
    })
};

fn start(
    site: &Site,
    threads: usize,
    configure: Configure,
) -> io::Result<(EventLoopThread, SocketAddr)> {
    let restart_path = site.path();
    let (thread, server) = suite::rig::start_server(site.backend, move |cx| {
        let pool = EventLoopThreadPool::start(cx, threads)?;
        let rooms = LoopState::new(pool.loops(), |_, _| Rooms::new());
        let restart = configure(Restart::new(restart_path).timeout(suite::PATIENCE), &rooms);
        let player =
            move || Player { rooms: rooms.clone(), room: String::new() }.with_state(&rooms);
        let factory = move |_: &handbell::Incoming| {
            let (new, old) = (player.clone(), player.clone());
            Http::new(move |request, reply| handbell::ws::accept(request, reply, new()))
                .restore_upgraded(move || WsConfig::new().restored(old()))
        };
        Ok(TcpServer::builder().pool(&pool).restart(restart).listen(ANY_PORT, factory))
    })?;
    Ok((thread, server.local_addr().as_inet().unwrap()))
}

fn join(address: SocketAddr, room: &str) -> WebSocket<TcpStream> {
    let (mut player, _) = tungstenite::client("ws://here/", suite::connect(address)).unwrap();
    player.send(room.into()).unwrap();
    assert!(ask(&mut player).contains("members"));
    player
}

fn ask(player: &mut WebSocket<TcpStream>) -> String {
    player.send("count".into()).unwrap();
    player.read().unwrap().to_string()
}

fn rooms_stay_whole_with_more_loops_and_with_fewer(backend: Backend) {
    let site = Site::new(backend);
    let mut servers = vec![start(&site, 3, USUAL).unwrap()];
    let names = ["red", "green", "blue", "gold", "grey"];
    let mut rooms = names.map(|name| [(); 3].map(|()| join(servers[0].1, name)));
    let mut count = 3;
    for threads in [3, 2, 0, 4] {
        // Each first player has a whole message unread, which must wait until the others are back.
        for [first, ..] in &mut rooms {
            ["pause", "count"].into_iter().for_each(|text| first.write(text.into()).unwrap());
            first.flush().unwrap();
            assert_eq!(first.read().unwrap(), format!("3 members, message {}", count + 1).into());
        }
        servers.push(start(&site, threads, USUAL).unwrap());
        for [first, second, third] in &mut rooms {
            let answers = [first.read().unwrap().to_string(), ask(second), ask(third)];
            assert_eq!(answers, [2, 3, 4].map(|it| format!("3 members, message {}", count + it)));
        }
        count += 4;
    }
}

fn a_successor_that_cannot_restore_a_partition_fails_and_nothing_is_lost(backend: Backend) {
    let site = Site::new(backend);
    let (_old, address) = start(&site, 2, USUAL).unwrap();
    let mut player = join(address, "red");
    let successors: [(Configure, &str); 4] = [
        (|restart, _| restart, "this server has no Restart::loop_state"),
        (
            |restart, rooms| restart.loop_state(rooms, save, |_, _, _| Err(io::Error::other("no"))),
            "cannot restore the partition \"red\": no",
        ),
        (|restart, rooms| restart.loop_state(rooms, save, |_, _, _| panic!()), "panicked"),
        (
            |restart, rooms| {
                USUAL(restart, &LoopState::new(&rooms.loops()[1..], |_, _| Rooms::new()))
            },
            "not made for the server's loops",
        ),
    ];
    for (count, (configure, cause)) in (2..).zip(successors) {
        let mut error = String::new();
        suite::wait_until("the last attempt is over", || {
            error = start(&site, 2, configure).unwrap_err().to_string();
            !error.contains("under way")
        });
        assert_says(&error, cause);
        assert_eq!(ask(&mut player), format!("1 members, message {count}"));
    }
}

#[test]
fn rooms_stay_whole_in_the_first_deploy_that_keeps_them() {
    let site = Site::new(suite::PLAIN_BACKEND);
    // Without the state, the old process cannot say who belongs together.
    let (_old, address) = start(&site, 3, |restart, _| restart).unwrap();
    let names = ["red", "green", "blue", "gold", "grey"];
    let mut rooms = names.map(|name| [(); 3].map(|()| join(address, name)));

    let _new = start(&site, 2, USUAL).unwrap();
    for (name, [first, ..]) in names.into_iter().zip(&mut rooms) {
        assert_eq!(ask(first), "3 members, message 1");
        assert_eq!(ask(&mut join(address, name)), "4 members, message 3");
    }
}

#[test]
fn a_room_learns_who_has_not_come_and_the_old_copy_takes_no_more_input() {
    const COUNT_ABSENT: Configure = |restart, rooms| {
        USUAL(restart, rooms).on_absent(rooms, |rooms, _, name, saved| {
            assert_eq!(saved, Some(name.as_bytes()));
            rooms.get_mut(name).unwrap().count += 100;
        })
    };
    let site = Site::new(suite::PLAIN_BACKEND);
    let (_old, address) = start(&site, 2, USUAL).unwrap();
    let [mut moving, mut busy] = [(); 2].map(|()| join(address, "red"));
    busy.send("hold".into()).unwrap();
    assert_eq!(busy.read().unwrap(), "2 members, message 3".into());

    let _new = start(&site, 2, COUNT_ABSENT).unwrap();
    assert_eq!(ask(&mut moving), "1 members, message 104");
    busy.send("count".into()).unwrap();
    assert!(busy.read().unwrap().is_close());
}

/// Waits to be told its room, as a login would, and then moves there.
struct Door(LoopState<Rooms>);

impl WsHandler for Door {
    fn on_open(&mut self, ws: &mut WsConnection, _: &mut ()) -> io::Result<()> {
        ws.send("open");
        Ok(())
    }

    fn on_message(
        &mut self,
        ws: &mut WsConnection,
        _: &mut (),
        message: Message,
    ) -> io::Result<()> {
        let room = String::from_utf8_lossy(message.as_bytes()).into_owned();
        let (home, rooms) = (self.0.loop_for(&room), self.0.clone());
        ws.move_to(home, move |_| Player { rooms: rooms.clone(), room }.with_state(&rooms))
    }

    fn try_save(&self, _: &mut Conn, _: &()) -> Saved {
        Saved::Later
    }
}

fn start_with_doors(
    site: &Site,
    threads: usize,
) -> (EventLoopThread, SocketAddr, LoopState<Rooms>) {
    let (path, rooms) = (site.path(), LoopState::per_loop(|_| Rooms::new()));
    let (state, restored) = (rooms.clone(), rooms.clone());
    let (thread, server) = suite::rig::start_server(site.backend, move |_| {
        let restart =
            Restart::new(path).timeout(suite::PATIENCE).shutdown_deadline(suite::PATIENCE);
        let blank =
            move || Player { rooms: restored.clone(), room: String::new() }.with_state(&restored);
        let restart = USUAL(restart, &state).handler(move || WsConfig::new().restored(blank()));
        Ok(TcpServer::builder().threads(threads).state(&state).restart(restart).listen(
            ANY_PORT,
            move |_| {
                let rooms = state.clone();
                Http::new(move |request, reply| {
                    handbell::ws::accept(request, reply, Door(rooms.clone()))
                })
            },
        ))
    })
    .unwrap();
    (thread, server.local_addr().as_inet().unwrap(), rooms)
}

#[test]
fn a_login_that_ends_after_the_take_over_enters_the_room_of_the_new_process() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let (_old, address, _) = start_with_doors(&site, 3);
    let at_the_door = || {
        let (mut player, _) = tungstenite::client("ws://here/", suite::connect(address)).unwrap();
        assert_eq!(player.read().unwrap(), "open".into());
        player
    };
    let enter = |player: &mut WebSocket<TcpStream>, room: &str| {
        player.write(room.into()).unwrap();
        ask(player)
    };
    let names = ["red", "green", "blue", "gold", "grey"];
    let mut rooms = names.map(|_| [at_the_door(), at_the_door()]);
    for (name, [early, _]) in names.into_iter().zip(&mut rooms) {
        assert_eq!(enter(early, name), "1 members, message 1");
    }

    let _new = start_with_doors(&site, 2);
    for (name, [early, late]) in names.into_iter().zip(&mut rooms) {
        assert_eq!(enter(late, name), "2 members, message 2");
        assert_eq!(ask(early), "2 members, message 3");
    }
}

#[test]
fn every_post_that_the_old_state_accepts_reaches_the_new_one() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let (_old, _, old) = start_with_doors(&site, 2);
    let poster = old.clone();
    let accepted = std::thread::spawn(move || {
        let add = |number: &u32| {
            std::thread::sleep(std::time::Duration::from_micros(200));
            let name = number.to_string();
            let home = poster.loop_for(&name);
            poster.queue_in_loop(home, |rooms, _| _ = rooms.insert(name, Room::default())).is_ok()
        };
        (0..100_000).take_while(add).count()
    });
    let (_new, _, new) = start_with_doors(&site, 3);
    let (accepted, (answer, answered)) = (accepted.join().unwrap(), std::sync::mpsc::channel());
    new.ask(|rooms, _| rooms.len(), move |counts| answer.send(counts).unwrap()).unwrap();
    assert_eq!(suite::rig::next(&answered).iter().sum::<usize>(), accepted);
    assert_says(&old.ask(|_, _| (), |_| panic!()).unwrap_err().to_string(), "another process");
}

#[test]
fn the_last_message_of_a_player_who_vanishes_during_a_deploy_still_counts() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let (_old, address, rooms) = start_with_doors(&site, 0);
    let [mut staying, leaving] = [(); 2].map(|()| {
        let (mut player, _) = tungstenite::client("ws://here/", suite::connect(address)).unwrap();
        assert_eq!(player.read().unwrap(), "open".into());
        player.write("red".into()).unwrap();
        ask(&mut player);
        player
    });
    let leaving = std::sync::Arc::new(std::sync::Mutex::new(Some(leaving)));
    let vanish = move || {
        let mut player = leaving.lock().unwrap().take()?;
        player.send("count".into()).unwrap();
        socket2::SockRef::from(player.get_ref())
            .set_linger(Some(std::time::Duration::ZERO))
            .unwrap();
        player.get_ref().local_addr().ok()
    };
    // As soon as the restart has paused the players, one leaves, and a write to it fails.
    let vanish_early = vanish.clone();
    suite::rig::ask(&rooms.loops()[0], move |cx| {
        cx.before_sleep(move |cx| {
            let all: Vec<_> = cx
                .connections()
                .into_iter()
                .map(|id| (id, cx.connection(id).unwrap().info()))
                .collect();
            let gone =
                all.iter().any(|(_, info)| info.not_read.is_some()).then(&vanish_early).flatten();
            if let Some(&(id, _)) = all.iter().find(|(_, info)| info.peer.as_inet() == gone) {
                cx.connection(id).unwrap().send_message("are you there?");
            }
        });
    });
    let _new = start_with_doors(&site, 0);
    vanish();
    let (mut asked, mut answer) = (0, String::new());
    suite::wait_until("the player has left", || {
        (asked, answer) = (asked + 1, ask(&mut staying));
        answer.starts_with("1 members")
    });
    assert_eq!(answer, format!("1 members, message {}", 3 + asked));
}
