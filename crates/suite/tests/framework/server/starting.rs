//! What runs on a server's loops as it starts, and a start that could never work.

use std::sync::mpsc;

use handbell::prelude::*;

use suite::rig::*;

#[test]
fn each_loop_is_set_up_once_before_its_state_is_made() {
    for (threads, loops) in [(0, 1), (2, 3)] {
        let (sender, calls) = mpsc::channel();
        let from_state = sender.clone();
        TcpServer::builder()
            .threads(threads)
            .listen_with_state(
                "127.0.0.1:0",
                move |cx, _| from_state.send((cx.handle(), "state")).unwrap(),
                |_, _| Script::new(echo),
            )
            .on_each_loop(move |cx| sender.send((cx.handle(), "set-up")).unwrap())
            .on_started(|server, _| server.shutdown(suite::PATIENCE))
            .run()
            .unwrap();
        let (mut set_up, mut states) = (Vec::new(), 0);
        for (handle, what) in calls.try_iter() {
            assert_eq!(set_up.contains(&handle), what == "state");
            if what == "state" { states += 1 } else { set_up.push(handle) }
        }
        assert_eq!((set_up.len(), states), (loops, threads.max(1)));
    }
}

#[test]
fn run_refuses_a_pool_whose_loop_nothing_would_run() {
    let mut event_loop = EventLoop::new().unwrap();
    let pool = EventLoopThreadPool::start(event_loop.context(), 0).unwrap();
    let server = TcpServer::builder().pool(&pool).listen("127.0.0.1:0", |_| Script::new(echo));
    assert!(server.run().unwrap_err().to_string().contains("its pool has no threads"));
}
