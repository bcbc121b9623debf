//! TLS for servers and clients, against rustls's own streams, openssl and itself.

mod client_errors;
mod closing;
mod custom;
mod examples;
mod examples_with_names;
mod handshake;
mod limits;
mod names;
mod pem_files;
mod pem_layout;
mod providers;
mod resumption;
mod start_tls;
mod support;
mod transfer;
mod trust;
