//! The example programs, as real processes on real sockets.

mod address_flags;
mod admission;
mod chat_client;
mod chat_flood;
mod chat_link;
mod chat_page;
mod chat_redis_urls;
mod chat_restart;
mod chat_room;
mod chat_web;
mod echo_bounds;
mod kv_as_redis;
mod kv_in_use;
mod kv_memory;
mod proxy;
mod proxy_draining;
mod restarts;
mod shutdown;
mod startup;
mod support;
