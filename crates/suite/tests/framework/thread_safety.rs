//! The types that programs send to other threads. This file does its job by compiling.

use std::fs::File;
use std::rc::Rc;

use handbell::http::*;
use handbell::peers::*;
use handbell::proxy_protocol::*;
use handbell::task::{JoinError, JoinHandle};
use handbell::tls::*;
use handbell::topics::*;
use handbell::ws::testing::Received;
use handbell::ws::*;
use handbell::*;

const fn is_send<T: Send>() {}
const fn is_sync<T: Sync>() {}

macro_rules! are_send_and_sync {
    ($($type:ty,)*) => {
        const _: () = { $(is_send::<$type>(); is_sync::<$type>();)* };
    };
}

const _: () = is_send::<Input<'static>>();
const _: () = is_send::<WebSocket<u8>>();

are_send_and_sync! {
    Acceptor, Address, Assignment, Backend, BodyStream, Channel<File>, ChannelId, ClientBuilder,
    ClientTls, CloseCode, CloseKind, CloseReason, CloseStatus, Compression, ConnClosed,
    ConnHandle, ConnId, Connector, Datagram<'static>, Endpoint, Event, EventLoopThread,
    EventLoopThreadPool, EventStream, Framing, Hold, Incoming<'static>, Interest, Interrupt,
    IpNetwork, JoinError, JoinHandle<u8>, LaterReply, Limits, LogEntry, LoopBuilder, LoopClosed,
    LoopHandle, LoopState<Rc<()>>, Message<'static>, Method<'static>, PanicPolicy, Partition,
    Payload, PeerLimits, ProxyHeader, ProxyProtocol, ProxyVersion, Rate, Received, ReplyWatch,
    ServerTls, Signal, Skipped, Stateful<u8>, StaticFiles, Stats, Status, Subscription, TcpServer,
    Throttle, TimerId, TimerKey, TlsInfo<'static>, Topics, TopicsMoved, Trigger, Turn, UdpChannel,
    UnknownBackend, WhenFull, WhenSlow, WithState<u8, u8>, WorkerError, WorkerPool, WsConfig,
    WsHandle, WsHold, WsRequest, WsWithState<u8, u8>,
}
