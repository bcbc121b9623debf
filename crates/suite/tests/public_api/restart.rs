//! Restarts.

use super::*;

implements!(Restart: Debug + From<&'static str> + From<String> + From<&'static Path> + From<PathBuf>);
methods! { settings, Restart:
    fn new(path: impl AsRef<Path>) -> Restart;
    fn timeout(this: Restart, timeout: Duration) -> Restart;
    fn shutdown_deadline(this: Restart, deadline: Duration) -> Restart;
    fn state(
        this: Restart,
        save: impl Fn(&mut Context) -> Vec<u8> + Send + Sync + 'static,
        restore: impl FnOnce(&[u8], &mut Context) -> io::Result<()> + 'static
    ) -> Restart;
    fn after_commit(this: Restart, callback: impl Fn(&mut Context) + Send + Sync + 'static) -> Restart;
}
methods! { loop_state, Restart:
    fn loop_state[S: 'static](
        this: Restart,
        state: &LoopState<S>,
        save: impl Fn(&S) -> Vec<Partition> + Send + Sync + 'static,
        restore: impl Fn(&mut S, &str, &[u8]) -> io::Result<()> + Send + Sync + 'static
    ) -> Restart;
}
implements!(Partition: Clone + Debug + Send + Sync);
methods! { partition, Partition:
    fn new(name: impl Into<String>, state: impl Into<Vec<u8>>, connections: impl IntoIterator<Item = ConnId>) -> Partition;
}
methods! { loop_for, LoopState:
    fn loop_for['s, S: 'static](this: &'s LoopState<S>, name: &str) -> &'s LoopHandle;
}
methods! { server_builder, ServerBuilder:
    fn restart(this: ServerBuilder, restart: impl Into<Restart>) -> ServerBuilder;
}
methods! { handler, Handler:
    fn save[H: Handler<S> + ?Sized, S](this: &H) -> Option<Vec<u8>>;
    fn restore[H: Handler<S> + ?Sized, S](this: &mut H, saved: &[u8]) -> io::Result<()>;
}
methods! { connection, TcpConnection:
    fn is_restored(this: &TcpConnection) -> bool;
}

/// Implements only what it must.
struct Unsaved;

impl Handler for Unsaved {
    fn on_message(&mut self, _: &mut TcpConnection, _: &mut (), _: &mut Input) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn by_default_a_handler_saves_nothing_and_restores_only_an_empty_state() {
    assert_eq!(Unsaved.save(), None);
    assert!(Unsaved.restore(b"").is_ok() && Unsaved.restore(b"state").is_err());
}

/// Opts in to restarts.
struct Saved;

impl<S> Handler<S> for Saved {
    fn on_message(&mut self, _: &mut TcpConnection, _: &mut S, _: &mut Input) -> io::Result<()> {
        Ok(())
    }

    fn save(&self) -> Option<Vec<u8>> {
        None
    }

    fn restore(&mut self, _: &[u8]) -> io::Result<()> {
        Ok(())
    }
}
