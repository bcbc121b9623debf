//! Futures on the loop.

use handbell::task::{self, AsyncConnection, JoinError, JoinHandle};
use handbell::ws::{WsConnection, WsHold};

use super::*;

values! { JoinError: Cancelled, Panicked }
implements!(JoinError: Copy + Debug + Display + Eq + Hash + std::error::Error + Into<io::Error> + Send + Sync);
implements!(JoinHandle<u8>: Future<Output = Result<u8, JoinError>> + Debug + Send + Sync + Unpin);
implements!(JoinHandle<Rc<u8>>: Future + Debug + Unpin);
implements!(AsyncConnection: Debug + Unpin + futures_util::AsyncRead + futures_util::AsyncWrite);
implements!(AsyncConnection: tokio::io::AsyncRead + tokio::io::AsyncWrite);

methods! { functions, task:
    fn spawn[F: Future + 'static](cx: &mut Context, future: F) -> JoinHandle<F::Output>;
    fn spawn_on[F: Future<Output: Send> + 'static](
        target: &LoopHandle, make: impl FnOnce() -> F + Send + 'static
    ) -> Result<JoinHandle<F::Output>, LoopClosed>;
    fn spawn_for[F: Future + 'static](
        conn: &mut TcpConnection, make: impl FnOnce(Hold) -> F + 'static
    ) -> JoinHandle<F::Output>;
    fn sleep(delay: Duration) -> impl Future<Output = ()> + 'static;
    fn timeout[F: IntoFuture](limit: Duration, future: F) -> impl Future<Output = io::Result<F::Output>>;
    fn yield_now() -> impl Future<Output = ()> + 'static;
    fn offload[T: Send + 'static](
        workers: &WorkerPool, job: impl FnOnce() -> T + Send + 'static
    ) -> impl Future<Output = Result<T, WorkerError>>;
    fn with_context[R](work: impl FnOnce(&mut Context) -> R) -> R;
    fn with_state[S: 'static, R](state: &LoopState<S>, work: impl FnOnce(&mut S, &mut Context) -> R) -> R;
    fn serve(function: impl AsyncFnOnce(AsyncConnection) -> io::Result<()> + 'static) -> impl Handler + 'static;
    fn connect(target: impl Into<Connector>) -> impl Future<Output = io::Result<AsyncConnection>>;
    fn use_tokio(cx: &mut Context, runtime: &tokio::runtime::Handle);
}
methods! { for_websockets, task:
    fn spawn_for[F: Future + 'static](
        ws: &mut WsConnection, make: impl FnOnce(WsHold) -> F + 'static
    ) -> JoinHandle<F::Output>;
}
methods! { join_handle, JoinHandle:
    fn cancel[T](this: &JoinHandle<T>);
    fn is_finished[T](this: &JoinHandle<T>) -> bool;
}
methods! { async_connection, AsyncConnection:
    fn read_bytes(this: &AsyncConnection) -> impl Future<Output = io::Result<Option<Vec<u8>>>>;
    fn read_line(this: &AsyncConnection, max: usize) -> impl Future<Output = io::Result<Option<Vec<u8>>>>;
    fn read_frame(this: &AsyncConnection, max: usize) -> impl Future<Output = io::Result<Option<Vec<u8>>>>;
    fn read_with[T](
        this: &AsyncConnection, parse: impl FnMut(&mut Input) -> io::Result<Option<T>>
    ) -> impl Future<Output = io::Result<Option<T>>>;
    fn send(this: &AsyncConnection, bytes: impl AsRef<[u8]>) -> impl Future<Output = io::Result<()>>;
    fn send_frame(this: &AsyncConnection, body: impl AsRef<[u8]>) -> impl Future<Output = io::Result<()>>;
    fn flush(this: &AsyncConnection) -> impl Future<Output = io::Result<()>>;
    fn with[R](this: &AsyncConnection, work: impl FnOnce(&mut TcpConnection) -> R) -> io::Result<R>;
    fn connect(
        this: &AsyncConnection, target: impl Into<Connector>
    ) -> impl Future<Output = io::Result<AsyncConnection>>;
}
