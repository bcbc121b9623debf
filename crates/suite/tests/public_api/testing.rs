//! `handbell::testing`.

use super::*;

implements!(TestClient: Debug);
methods! { test_client, TestClient:
    fn id(this: &TestClient) -> ConnId;
    fn send(this: &TestClient, bytes: impl AsRef<[u8]>);
    fn take_bytes(this: &TestClient) -> Vec<u8>;
    fn take_text(this: &TestClient) -> String;
    fn stall(this: &TestClient);
    fn resume(this: &TestClient);
    fn half_close(this: &TestClient);
    fn reset(this: &TestClient);
    fn saw_eof(this: &TestClient) -> bool;
    fn close_reason(this: &TestClient) -> Option<CloseReason>;
}

implements!(TestLoop: Debug + Default);
methods! { test_loop, TestLoop:
    fn new() -> TestLoop;
    fn loops(this: &TestLoop) -> Vec<LoopHandle>;
    fn connect(this: &TestLoop, handler: impl Handler + 'static) -> TestClient;
    fn connect_with(this: &TestLoop, limits: Limits, handler: impl Handler + 'static) -> TestClient;
    fn advance(this: &TestLoop, time: Duration);
    fn wait_for_workers(this: &TestLoop);
    fn shutdown(this: &TestLoop, deadline: Duration);
    fn with[R](this: &TestLoop, work: impl FnOnce(&mut Context) -> R) -> R;
}
