//! A program that uses the whole public API, and does its job by compiling. A change that breaks it
//! would break users' programs too: add to it, and never change it.

#![allow(dead_code, clippy::needless_lifetimes, reason = "the signatures are the point")]

use std::any::Any;
use std::fmt::{Debug, Display};
use std::fs::File;
use std::hash::Hash;
use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::ops::{Deref, Range};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use handbell::http::*;
use handbell::testing::*;
use handbell::tls::*;
use handbell::*;
use rustls::{ClientConfig, ServerConfig};

macro_rules! implements {
    ($type:ty: $($bounds:tt)*) => {
        const _: fn() = || {
            fn check<T: $($bounds)*>() {}
            check::<$type>();
        };
    };
}

/// Variants and constants.
macro_rules! values {
    ($type:ident: $($name:ident $(($field:expr))?),*) => {
        const _: fn() = || {
            $(let _: $type = $type::$name $(($field))?;)*
        };
    };
}

/// Each signature becomes a function that passes its arguments to the real one. Generics are in `[]`.
macro_rules! methods {
    ($module:ident, $type:ident: $(
        fn $name:ident $([$($generics:tt)*])? ($($argument:ident: $kind:ty),*) $(-> $result:ty)?;
    )*) => {
        mod $module {
            use super::*;

            $(fn $name $(<$($generics)*>)? ($($argument: $kind),*) $(-> $result)? {
                $type::$name($($argument),*)
            })*
        }
    };
}

mod connections;
mod draining;
mod edge;
mod event_loop;
mod http;
mod http_services;
mod moves;
mod relays;
mod restart;
mod servers;
mod static_files;
mod tasks;
mod testing;
mod tls;
mod topics;
mod traits;
mod ws;
