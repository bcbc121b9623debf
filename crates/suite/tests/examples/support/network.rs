//! A network that can fail in silence.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

/// A loopback relay. While it is cut, it passes on nothing, not even a close.
pub struct Network {
    pub address: SocketAddr,
    is_cut: Arc<(Mutex<bool>, Condvar)>,
}

impl Network {
    pub fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let network = Self { address: listener.local_addr().unwrap(), is_cut: Arc::default() };
        let is_cut = Arc::downgrade(&network.is_cut);
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Some(is_cut) = is_cut.upgrade() else { break };
                let Ok(far) = TcpStream::connect(server) else { continue };
                let (near, far) = (Arc::new(near), Arc::new(far));
                for (from, to) in [(near.clone(), far.clone()), (far, near)] {
                    let is_cut = is_cut.clone();
                    thread::spawn(move || forward(&from, &to, &is_cut));
                }
            }
        });
        network
    }

    pub fn set_cut(&self, is_cut: bool) {
        *self.is_cut.0.lock().unwrap() = is_cut;
        self.is_cut.1.notify_all();
    }
}

fn forward(mut from: &TcpStream, mut to: &TcpStream, (is_cut, changed): &(Mutex<bool>, Condvar)) {
    let mut buffer = [0; 4096];
    loop {
        let read = from.read(&mut buffer).unwrap_or(0);
        drop(changed.wait_while(is_cut.lock().unwrap(), |is_cut| *is_cut));
        if read == 0 || to.write_all(&buffer[..read]).is_err() {
            let _ = to.shutdown(Shutdown::Write);
            return;
        }
    }
}
