//! Decides whether to answer a request, and with what.

use std::net::IpAddr;

use handbell_http::{Method, Reply, Request, Status};
use handbell_net::TcpServer;
use serde_json::Value;

use crate::inspector::AddMetrics;
use crate::status::History;
use crate::{Metrics, connections, forecast};

const PAGE: &str =
    concat!(include_str!("page.html"), "<script>\n", include_str!("page.js"), "</script>\n");
const POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; \
                      connect-src 'self'; img-src data:; frame-ancestors 'none'";

pub(crate) struct Site {
    pub server: TcpServer,
    /// The names that it answers for, beside `localhost`.
    pub hosts: Vec<String>,
    pub metrics: Vec<AddMetrics>,
}

impl Site {
    pub fn route(&self, request: &Request, reply: Reply, history: &History) {
        let own_ip = reply.connection().local_addr().ok().and_then(|it| Some(it.as_inet()?.ip()));
        // A connection that is never kept cannot be left behind by a restart.
        let reply = reply
            .header("Connection", "close")
            .header("Cache-Control", "no-store")
            .header("X-Content-Type-Options", "nosniff");
        if !request.host().is_none_or(|host| self.is_own_host(host, own_ip)) {
            return reply.status(Status::FORBIDDEN).text("This is not the inspector's own Host.\n");
        } else if !matches!(request.method(), Method::GET | Method::HEAD) {
            return reply.header("Allow", "GET, HEAD").error(Status::METHOD_NOT_ALLOWED);
        }
        let query = request.query().unwrap_or_default();
        match request.path() {
            "/" => reply
                .header("Content-Type", "text/html; charset=utf-8")
                .header("Content-Security-Policy", POLICY)
                .body(PAGE),
            "/metrics" => {
                let mut metrics = Metrics::of(&self.server);
                for add in &self.metrics {
                    add(&mut metrics);
                }
                metrics.send(reply);
            }
            "/ready" if self.server.is_shutting_down() => {
                reply.status(Status::SERVICE_UNAVAILABLE).text("shutting down\n");
            }
            "/ready" => reply.text("ready\n"),
            "/connections" => connections::answer(&self.server, query, reply),
            "/status" => send_json(reply, &history.status(query)),
            "/forecast" => forecast::answer(&self.server, reply),
            _ => reply.error(Status::NOT_FOUND),
        }
    }

    /// Any port will do, since a tunnel or a container may have changed it.
    fn is_own_host(&self, host: &str, own_ip: Option<IpAddr>) -> bool {
        let without_port = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
        let name = without_port.map_or(host, |(name, _)| name);
        let is_own_ip = |ip: IpAddr| ip.is_loopback() || Some(ip) == own_ip;
        name.trim_matches(['[', ']']).parse().is_ok_and(is_own_ip)
            || name.eq_ignore_ascii_case("localhost")
            || self.hosts.iter().any(|own| own.eq_ignore_ascii_case(name))
    }
}

pub(crate) fn send_json(reply: Reply, value: &Value) {
    reply.header("Content-Type", "application/json").payload(value.to_string());
}
