//! A server with a web listener, whose WebSockets gather in rooms, and one for STARTTLS.

use std::collections::HashMap;
use std::fs;
use std::time::Duration;

use handbell::http::{Http, Reply, Request, StaticFiles, Status};
use handbell::prelude::*;
use handbell::topics::Topics;
use handbell::ws::{Compression, Message, WsConfig, WsConnection, WsHandler};
use handbell::{EventLoopThread, Partition, Restart};
use suite::PATIENCE;
use suite::rig::{Server, Setup, loop_thread, server_tls};
use tempfile::TempDir;

pub const FILE_LEN: usize = 100_000;

/// The folder of the restart socket and of the file that is served.
pub struct Site(TempDir, Setup, EventLoopThread);

#[derive(Default)]
struct Room {
    messages: u64,
    members: Vec<ConnId>,
}

type Rooms = HashMap<String, Room>;

impl Site {
    pub fn new(setup: Setup) -> Self {
        let dir = TempDir::new().unwrap();
        fs::write(dir.path().join("file"), suite::pattern(1, FILE_LEN)).unwrap();
        Self(dir, setup, loop_thread(setup.0))
    }

    pub fn start(&self, threads: usize) -> Server {
        let start = move |cx: &mut Context| EventLoopThreadPool::start(cx, threads + 1).unwrap();
        let pool = suite::rig::ask(&self.2.handle(), start);
        let (rooms, topics) = (LoopState::new(pool.loops(), |_, _| Rooms::new()), Topics::new());
        let (files, path) =
            (StaticFiles::new(self.0.path()).unwrap(), self.0.path().join("restart"));
        let config = WsConfig::new().compression(Compression::PerMessage);
        let member = Member { room: String::new(), rooms: rooms.clone(), topics: topics.clone() };
        let web = move |_: &handbell::Incoming| {
            let (files, new, old) = (files.clone(), member.clone(), member.clone());
            let (config, old_config) = (config.clone(), config.clone());
            Http::new(move |request, reply| match request.path().strip_prefix("/room/") {
                Some(room) => {
                    let member = Member { room: room.into(), ..new.clone() };
                    config.accept(request, reply, Lobby(Some(member)));
                }
                None => route(request, reply, &files),
            })
            .restore_upgraded(move || old_config.restored(old.clone().with_state(&old.rooms)))
        };
        let acceptor = self.1.acceptor("127.0.0.1:0".into());
        let build = move |builder: handbell::ServerBuilder| {
            let restart = Restart::new(path).timeout(PATIENCE).shutdown_deadline(PATIENCE);
            builder
                .pool(&pool)
                .listen(acceptor, web)
                .listen("127.0.0.1:0", |_| Mail(0))
                .restart(restart.topics(&topics).loop_state(&rooms, save, restore))
        };
        self.1.start(build).unwrap()
    }
}

fn save(rooms: &Rooms) -> Vec<Partition> {
    let save = |(name, room): (&String, &Room)| {
        Partition::new(name, room.messages.to_be_bytes(), room.members.clone())
    };
    rooms.iter().map(save).collect()
}

fn restore(rooms: &mut Rooms, name: &str, saved: &[u8]) -> io::Result<()> {
    let messages = u64::from_be_bytes(saved.try_into().map_err(io::Error::other)?);
    rooms.insert(name.into(), Room { messages, members: Vec::new() });
    Ok(())
}

/// Each route but the file's answers with the request's body.
fn route(request: &Request, reply: Reply, files: &StaticFiles) {
    let body = request.body().to_vec();
    match request.path() {
        "/now" => reply.payload(body),
        "/later" => reply.status(Status::CREATED).later(|later, conn| {
            let answer = |_: &mut Context| later.finish(|reply| reply.payload(body));
            conn.context().run_after(Duration::from_millis(2), answer);
        }),
        "/stream" => {
            let stream = reply.stream();
            if body.chunks(5000).all(|piece| stream.send(piece).is_ok()) {
                stream.finish();
            }
        }
        _ => files.serve(request, reply),
    }
}

/// Takes a new member to the loop of its room.
struct Lobby(Option<Member>);

impl WsHandler for Lobby {
    fn on_open(&mut self, ws: &mut WsConnection, _: &mut ()) -> io::Result<()> {
        let member = self.0.take().unwrap();
        let home = member.rooms.loop_for(&member.room).clone();
        ws.move_to(&home, move |_| member.clone().with_state(&member.rooms))
    }

    fn on_message(&mut self, _: &mut WsConnection, _: &mut (), _: Message) -> io::Result<()> {
        Err(io::Error::other("a message came after a move"))
    }
}

#[derive(Clone)]
struct Member {
    room: String,
    rooms: LoopState<Rooms>,
    topics: Topics,
}

impl WsHandler<Rooms> for Member {
    fn on_open(&mut self, ws: &mut WsConnection, rooms: &mut Rooms) -> io::Result<()> {
        let room = rooms.entry(self.room.clone()).or_default();
        room.members.push(ws.id());
        if !ws.is_restored() {
            ws.subscribe(&self.topics, &self.room);
            ws.send(format!("joined at {}", room.messages));
        }
        Ok(())
    }

    fn on_message(
        &mut self,
        _: &mut WsConnection,
        rooms: &mut Rooms,
        message: Message,
    ) -> io::Result<()> {
        let room = rooms.get_mut(&self.room).unwrap();
        room.messages += 1;
        let text = String::from_utf8_lossy(message.as_bytes());
        Ok(self.topics.publish(&self.room, format!("{} {text}", room.messages))?)
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some(self.room.clone().into())
    }

    fn restore(&mut self, saved: &[u8]) -> io::Result<()> {
        self.room = String::from_utf8_lossy(saved).into();
        Ok(())
    }
}

/// Numbers each line, and says whether it came under TLS.
struct Mail(u8);

impl Handler for Mail {
    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        while let Some(line) = input.take_line(1 << 20)? {
            self.0 += 1;
            conn.send(format!("{} {} ", self.0, conn.tls().is_some()));
            conn.send(line);
            if line == b"STARTTLS" {
                conn.start_tls_server(server_tls())?;
            }
        }
        Ok(())
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some(vec![self.0])
    }

    fn restore(&mut self, saved: &[u8]) -> io::Result<()> {
        self.0 = saved[0];
        Ok(())
    }
}
