//! The hello route of the `router` example, on `axum::serve`.

use anyhow::Result;
use axum::Router;
use axum::routing::get;

use crate::HELLO;
use crate::listen::Loops;

pub fn run(loops: Loops) -> Result<()> {
    loops.run(|listener| {
        listener.set_nonblocking(true)?;
        let router = Router::new().route("/plaintext", get(HELLO)).with_state(());
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            Ok(axum::serve(tokio::net::TcpListener::from_std(listener)?, router).await?)
        })
    })
}
