//! Turns an `Acceptor` into listening sockets: new ones, or those of the process before this one.

use std::io;
use std::os::fd::AsRawFd;

use handbell_core::driver::{self, KeepAlive, explain};
use socket2::SockAddr;

use super::acceptor::{Acceptor, Source};
use super::listener::{AcceptedBy, Listener, SocketFile, remove_if_stale};
use crate::{Address, Endpoint};

/// Numbers a server's `listen` calls in order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ServiceId(pub u16);

/// A listener that the old process offers in a restart.
pub(crate) struct Offered {
    pub listener: Listener,
    pub service: ServiceId,
    /// The endpoint as the old process was given it, with any port 0 or name still in it.
    pub endpoint: Option<String>,
}

/// The sockets of one acceptor.
pub(crate) struct Bound {
    pub listeners: Vec<Listener>,
    /// The old process's services whose sockets are among them.
    pub inherited_from: Vec<ServiceId>,
    /// `None` for sockets that the user or a service manager has made.
    pub endpoint: Option<Endpoint>,
    backlog: i32,
    reuse_port: bool,
    only_v6: bool,
}

impl Bound {
    /// Takes the sockets that `acceptor` names from `offered`, and binds those that are not there.
    pub fn new(
        mut acceptor: Acceptor,
        default_only_v6: bool,
        offered: &mut Vec<Offered>,
    ) -> io::Result<Self> {
        let mut bound = Self {
            listeners: Vec::new(),
            inherited_from: Vec::new(),
            endpoint: None,
            backlog: acceptor.backlog,
            reuse_port: acceptor.reuse_port,
            only_v6: acceptor.only_v6.unwrap_or(default_only_v6),
        };
        match acceptor.sources.remove(0) {
            Source::Activated(sockets, _) if !sockets.is_empty() => {
                sockets.into_iter().try_for_each(|socket| bound.adopt(socket, offered))?;
            }
            // A service manager passes its sockets only to the first process.
            Source::Activated(..) if bound.inherit(offered, |old| old.endpoint.is_none()) => {}
            Source::Endpoint(endpoint) | Source::Activated(_, endpoint) => {
                bound
                    .bind_endpoint(&endpoint, offered)
                    .map_err(|error| explain(format_args!("cannot listen on {endpoint}"), error))?;
                bound.endpoint = Some(endpoint);
            }
            Source::Inherited(socket) => bound.adopt(socket, offered)?,
        }
        Ok(bound)
    }

    fn adopt(&mut self, socket: socket2::Socket, offered: &mut Vec<Offered>) -> io::Result<()> {
        let what = format!("cannot listen on descriptor {}", socket.as_raw_fd());
        let listener = Listener::from_user(socket).map_err(|error| explain(what, error))?;
        if !self.inherit(offered, |old| old.listener.address == listener.address) {
            self.listeners.push(listener);
        }
        Ok(())
    }

    /// Takes the offered sockets that are `wanted`, and returns whether there were any.
    fn inherit(&mut self, offered: &mut Vec<Offered>, wanted: impl Fn(&Offered) -> bool) -> bool {
        let before = self.listeners.len();
        for Offered { listener, service, .. } in offered.extract_if(.., |old| wanted(old)) {
            self.listeners.push(listener);
            self.inherited_from.push(service);
        }
        self.listeners.len() > before
    }

    fn bind_endpoint(&mut self, endpoint: &Endpoint, offered: &mut Vec<Offered>) -> io::Result<()> {
        // The same words mean the same sockets, even if they name port 0.
        let same = offered.iter().find(|old| old.endpoint == Some(endpoint.to_string()));
        if let Some(service) = same.map(|old| old.service) {
            self.inherit(offered, |old| old.service == service);
            return Ok(());
        }
        let mut last_error = None;
        for address in endpoint.resolve()? {
            let mut address = address.to_kernel()?;
            // All the addresses of a name get the port that the first was given.
            let port = self.listeners.first().and_then(|first| first.address.as_inet());
            if let (Some(mut inet), Some(first)) = (address.as_socket(), port) {
                inet.set_port(first.port());
                address = inet.into();
            }
            let wanted = Address::from_kernel(&address);
            if self.inherit(offered, |old| old.listener.address == wanted) {
                continue;
            }
            match self.bind(&address) {
                Ok(listener) => self.listeners.push(listener),
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                    return Err(name_holder(error, &wanted, offered));
                }
                // One address of a name is enough, because `localhost` resolves to `::1` even where
                // IPv6 is off.
                Err(error) => {
                    log::info!("not listening on {wanted}, an address of {endpoint}: {error}");
                    last_error = Some(error);
                }
            }
        }
        last_error.filter(|_| self.listeners.is_empty()).map_or(Ok(()), Err)
    }

    fn bind(&self, address: &SockAddr) -> io::Result<Listener> {
        let socket = driver::stream_socket(address.domain())?;
        let mut file = None;
        if let Some(path) = address.as_pathname() {
            remove_if_stale(path, address)?;
            socket.bind(address)?;
            file = Some(SocketFile::at(path)?);
        } else if address.is_unix() {
            // An abstract address has no file, and is released when its socket closes.
            socket.bind(address)?;
        } else {
            socket.set_reuse_address(true)?;
            // Accepted sockets inherit these, which saves the calls for each.
            socket.set_tcp_nodelay(true)?;
            KeepAlive::DEFAULT.apply(&socket)?;
            if self.reuse_port {
                driver::share_port(&socket)?;
            }
            if address.is_ipv6() {
                // This is set either way, because a new socket's default is a system setting.
                socket.set_only_v6(self.only_v6)?;
            }
            socket.bind(address)?;
        }
        let listener = Listener::new(socket, AcceptedBy::Home, file)?;
        listener.socket.listen(self.backlog)?;
        Ok(listener)
    }

    /// Takes ownership of the inherited sockets, and with `reuse_port` gives each of so many `loops`
    /// a socket. In a restart this must wait for the commit: the kernel gives a new socket its share
    /// of the connections at once, and they would be lost if the restart failed.
    pub fn complete(&mut self, loops: usize) -> io::Result<()> {
        for inherited in self.listeners.iter().filter(|listener| !listener.is_owned()) {
            inherited.set_owned(true);
            if inherited.accepted_by != AcceptedBy::HomeAndOthers {
                let _ = inherited.socket.listen(self.backlog);
            }
        }
        if !self.reuse_port || self.endpoint.is_none() {
            return Ok(());
        }
        let mut addresses: Vec<_> = self.listeners.iter().map(|it| it.address.clone()).collect();
        addresses.dedup();
        for address in addresses.iter().filter(|address| address.as_inet().is_some()) {
            let is_here = |listener: &Listener| listener.address == *address;
            for _ in self.listeners.iter().filter(|listener| is_here(listener)).count()..loops {
                let another = self.bind(&address.to_kernel()?);
                let what = format!("cannot give each loop a socket on {address}");
                self.listeners.push(another.map_err(|error| explain(what, error))?);
            }
            // An old process with more loops leaves some of ours with several sockets.
            for (index, listener) in self.listeners.iter_mut().filter(|it| is_here(it)).enumerate()
            {
                listener.accepted_by = AcceptedBy::Loop(index % loops);
            }
        }
        Ok(())
    }
}

/// Says so if the address is in use because the old process has the same port on another address.
fn name_holder(error: io::Error, wanted: &Address, offered: &[Offered]) -> io::Error {
    let port = |address: &Address| address.as_inet().map(|inet| inet.port());
    let mut addresses = offered.iter().map(|old| &old.listener.address);
    let Some(held) = addresses.find(|old| port(old).is_some() && port(old) == port(wanted)) else {
        return error;
    };
    let message = format!(
        "the running server has that port as {held}, and a restart cannot change a socket's address. \
         Listen on {held} and add each further address by itself, or stop that server first"
    );
    io::Error::new(error.kind(), message)
}
