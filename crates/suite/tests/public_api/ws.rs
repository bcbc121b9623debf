//! `handbell::ws`.

use handbell::topics::*;
use handbell::ws::testing::*;
use handbell::ws::*;

use super::*;

/// Implements only what it must.
struct Least;

impl WsHandler for Least {
    fn on_message(&mut self, _: &mut WsConnection, _: &mut (), _: Message) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn by_default_a_websocket_saves_nothing_and_restores_only_an_empty_state() {
    assert_eq!(Least.save(), None);
    assert!(Least.restore(b"").is_ok() && Least.restore(b"state").is_err());
}

struct Everything;

impl WsHandler<u8> for Everything {
    fn on_open(&mut self, _: &mut WsConnection, _: &mut u8) -> io::Result<()> {
        Ok(())
    }
    fn on_message(&mut self, _: &mut WsConnection, _: &mut u8, message: Message) -> io::Result<()> {
        let _: &[u8] = match message {
            Message::Text(text) => str::as_bytes(text),
            Message::Binary(bytes) => bytes,
        };
        Ok(())
    }
    fn on_pong(&mut self, _: &mut WsConnection, _: &mut u8, _: &[u8]) -> io::Result<()> {
        Ok(())
    }
    fn on_high_water(&mut self, _: &mut WsConnection, _: &mut u8) -> io::Result<()> {
        Ok(())
    }
    fn on_write_complete(&mut self, _: &mut WsConnection, _: &mut u8) -> io::Result<()> {
        Ok(())
    }
    fn on_timer(&mut self, _: &mut WsConnection, _: &mut u8, _: TimerKey) -> io::Result<()> {
        Ok(())
    }
    fn on_notify(&mut self, _: &mut WsConnection, _: &mut u8, _: Box<dyn Any>) -> io::Result<()> {
        Ok(())
    }
    fn on_idle(&mut self, _: &mut WsConnection, _: &mut u8) -> io::Result<()> {
        Ok(())
    }
    fn on_shutdown(&mut self, _: &mut WsConnection, _: &mut u8) -> io::Result<()> {
        Ok(())
    }
    fn on_closing(&mut self, _: &mut WsConnection, _: &mut u8, _: &CloseStatus) {}
    fn on_close(&mut self, _: &mut WsConnection, _: &mut u8, _: &CloseStatus, _: &CloseReason) {}
    fn save(&self) -> Option<Vec<u8>> {
        None
    }
    fn restore(&mut self, _: &[u8]) -> io::Result<()> {
        Ok(())
    }
}

fn with_state(state: &LoopState<u8>) -> WsWithState<Everything, u8> {
    Everything.with_state(state)
}

fn functions<'a>(
    request: &Request<'a>,
    reply: Reply,
    handler: impl WsHandler + 'static,
) -> impl Iterator<Item = &'a str> {
    let _: &'static [Framing] = FRAMINGS;
    accept(request, reply, handler);
    offered_protocols(request)
}

fn restore_upgraded<F: FnMut(&Request, Reply), H: Handler + 'static>(
    http: Http<F>,
    make: impl FnOnce() -> H + 'static,
) -> Http<F> {
    http.restore_upgraded(make)
}

implements!(Box<dyn WsHandler>: WsHandler);
implements!(WsWithState<Everything, u8>: WsHandler);
implements!(WsWithState<u8, u8>: Debug + Send + Sync);
implements!(WebSocket<Box<dyn WsHandler>>: Handler + Debug);
implements!(WebSocket<Least>: Send);
implements!(Message<'static>: Copy + Debug + Eq + Hash + Send + Sync
    + From<&'static str> + From<&'static String>
    + From<&'static [u8]> + From<&'static [u8; 2]> + From<&'static Vec<u8>>);
methods! { message, Message:
    fn as_bytes['a](this: Message<'a>) -> &'a [u8];
}

implements!(Compression: Copy + Debug + Default + Eq + Hash + Send + Sync);
values!(Compression: Off, PerMessage, ContextTakeover);

implements!(CloseCode: Copy + Debug + Display + Ord + Hash + Send + Sync);
values!(CloseCode: NORMAL, GOING_AWAY, PROTOCOL_ERROR, UNSUPPORTED_DATA, NO_STATUS, ABNORMAL,
    INVALID_DATA, POLICY_VIOLATION, MESSAGE_TOO_BIG, MANDATORY_EXTENSION, INTERNAL_ERROR,
    SERVICE_RESTART, TRY_AGAIN_LATER, BAD_GATEWAY);
methods! { close_code, CloseCode:
    fn new(code: u16) -> Option<CloseCode>;
    fn code(this: CloseCode) -> u16;
}

implements!(CloseStatus: Clone + Debug + Display + Eq + Send + Sync);
methods! { close_status, CloseStatus:
    fn code(this: &CloseStatus) -> CloseCode;
    fn reason(this: &CloseStatus) -> &str;
    fn is_from_peer(this: &CloseStatus) -> bool;
    fn is_clean(this: &CloseStatus) -> bool;
}

implements!(WsConfig: Clone + Debug + Default + Send + Sync);
methods! { config, WsConfig:
    fn new() -> WsConfig;
    fn max_message(this: WsConfig, bytes: usize) -> WsConfig;
    fn compression(this: WsConfig, compression: Compression) -> WsConfig;
    fn heartbeat(this: WsConfig, interval: impl Into<Option<Duration>>) -> WsConfig;
    fn handshake_timeout(this: WsConfig, timeout: Duration) -> WsConfig;
    fn close_timeout(this: WsConfig, timeout: Duration) -> WsConfig;
    fn protocols(this: WsConfig, names: &[&str]) -> WsConfig;
    fn allow_origins(this: WsConfig, origins: &[&str]) -> WsConfig;
    fn allow_any_origin(this: WsConfig) -> WsConfig;
    fn accept(this: &WsConfig, request: &Request, reply: Reply, handler: impl WsHandler + 'static);
    fn client[H: WsHandler](this: &WsConfig, request: WsRequest, handler: H) -> WebSocket<H>;
    fn restored[H: WsHandler](this: &WsConfig, handler: H) -> WebSocket<H>;
}

implements!(WsRequest: Clone + Debug + Send + Sync);
methods! { request, WsRequest:
    fn new(host: &str, target: &str) -> WsRequest;
    fn header(this: WsRequest, name: &str, value: &str) -> WsRequest;
}

implements!(WsConnection<'static>: Debug);
methods! { connection, WsConnection:
    fn send['m](this: &mut WsConnection, message: impl Into<Message<'m>>);
    fn ping(this: &mut WsConnection, payload: impl AsRef<[u8]>);
    fn close(this: &mut WsConnection, code: CloseCode, reason: &str);
    fn abort(this: &mut WsConnection);
    fn is_open(this: &WsConnection) -> bool;
    fn is_restored(this: &WsConnection) -> bool;
    fn protocol['a](this: &'a WsConnection) -> Option<&'a str>;
    fn is_compressed(this: &WsConnection) -> bool;
    fn connection['a, 'b](this: &'a WsConnection<'b>) -> &'a TcpConnection<'b>;
    fn connection_mut['a, 'b](this: &'a mut WsConnection<'b>) -> &'a mut TcpConnection<'b>;
    fn context['a](this: &'a mut WsConnection) -> &'a mut Context;
    fn id(this: &WsConnection) -> ConnId;
    fn peer_addr['a](this: &'a WsConnection) -> &'a Address;
    fn is_output_full(this: &WsConnection) -> bool;
    fn pause_read(this: &mut WsConnection);
    fn is_read_paused(this: &WsConnection) -> bool;
    fn resume_read(this: &mut WsConnection);
    fn set_timer(this: &mut WsConnection, key: TimerKey, delay: Duration);
    fn cancel_timer(this: &mut WsConnection, key: TimerKey);
    fn set_limits(this: &mut WsConnection, limits: Limits);
    fn notify(this: &mut WsConnection, value: impl Any);
    fn handle(this: &mut WsConnection) -> WsHandle;
    fn hold(this: &mut WsConnection) -> WsHold;
    fn hand_over(this: &mut WsConnection, successor: impl WsHandler + 'static);
    fn move_to[H: WsHandler + 'static](this: &mut WsConnection, target: &LoopHandle, make: impl FnOnce(&mut Context) -> H + Send + 'static) -> io::Result<()>;
    fn subscribe(this: &mut WsConnection, topics: &Topics, topic: &str);
    fn subscribe_with(this: &mut WsConnection, topics: &Topics, topic: &str, subscription: Subscription);
    fn unsubscribe(this: &mut WsConnection, topics: &Topics, topic: &str) -> bool;
}

implements!(WsHold: Clone + Debug + Send + Sync + Deref<Target = WsHandle>);
implements!(WsHandle: Clone + Debug + Eq + Hash + Send + Sync);
methods! { handle, WsHandle:
    fn send['m](this: &WsHandle, message: impl Into<Message<'m>>) -> Result<(), ConnClosed>;
    fn close(this: &WsHandle, code: CloseCode, reason: &str) -> Result<(), ConnClosed>;
    fn abort(this: &WsHandle) -> Result<(), ConnClosed>;
    fn notify(this: &WsHandle, value: impl Any + Send) -> Result<(), ConnClosed>;
    fn close_reason(this: &WsHandle) -> Option<CloseReason>;
    fn wait_until_drained(this: &WsHandle) -> Result<(), ConnClosed>;
}

implements!(Received: Clone + Debug + Eq + Send + Sync);
values!(Received: Text(String::new()), Binary(vec![0u8]), Ping(vec![0u8]), Pong(vec![0u8]));
const _: fn(CloseCode, String) -> Received = Received::Close;
implements!(WsTestClient: Debug);
methods! { test_client, WsTestClient:
    fn connect(test: &TestLoop, handler: impl WsHandler + 'static) -> WsTestClient;
    fn upgrade(client: TestClient, request: WsRequest) -> io::Result<WsTestClient>;
    fn client(this: &WsTestClient) -> &TestClient;
    fn send['m](this: &WsTestClient, message: impl Into<Message<'m>>);
    fn ping(this: &WsTestClient, payload: impl AsRef<[u8]>);
    fn pong(this: &WsTestClient, payload: impl AsRef<[u8]>);
    fn close(this: &WsTestClient, code: CloseCode, reason: &str);
    fn take(this: &WsTestClient) -> Vec<Received>;
}
