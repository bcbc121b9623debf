//! HTTP and HTTPS hello on hyper's HTTP/1 server.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;

use crate::listen::Loops;
use crate::{HELLO, tokio_servers};

/// When hyper writes its replies.
#[derive(Clone, Copy, PartialEq)]
pub enum Flush {
    EachReply,
    EachPipeline,
}

pub fn plain(loops: Loops, flush: Flush) -> Result<()> {
    tokio_servers::run(loops, |stream| serve(stream, flush))
}

pub fn tls(loops: Loops, certificate: &Path, key: &Path) -> Result<()> {
    let chain = CertificateDer::pem_file_iter(certificate)?.collect::<Result<_, _>>()?;
    // The examples use this provider too.
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_file(key)?)?;
    let acceptor = TlsAcceptor::from(Arc::new(config));
    tokio_servers::run(loops, |stream| {
        let handshake = acceptor.accept(stream);
        async move { serve(handshake.await?, Flush::EachReply).await }
    })
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, flush: Flush) -> Result<()> {
    http1::Builder::new()
        // A body this small is cheaper to copy behind its head than to send as a second slice.
        .writev(false)
        .pipeline_flush(flush == Flush::EachPipeline)
        .serve_connection(TokioIo::new(stream), service_fn(respond))
        .await?;
    Ok(())
}

async fn respond(request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
    let mut response = Response::default();
    if request.uri().path() == "/plaintext" {
        *response.body_mut() = Full::new(Bytes::from_static(HELLO.as_bytes()));
        // Refilling the request's map lets hyper recycle one allocation from request to request.
        let mut headers = request.into_parts().0.headers;
        headers.clear();
        headers.insert(CONTENT_TYPE, const { HeaderValue::from_static("text/plain") });
        *response.headers_mut() = headers;
    } else {
        *response.status_mut() = StatusCode::NOT_FOUND;
    }
    Ok(response)
}
