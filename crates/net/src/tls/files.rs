//! The files that a server's TLS settings come from, and what was last read from them.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};
use rustls::RootCertStore;

use super::certificates::Certificates;
use super::pem;

/// The paths of each chain and its key.
#[derive(Debug)]
pub(super) struct CertificateFiles {
    pairs: Vec<(PathBuf, PathBuf)>,
    loaded: RwLock<Arc<Certificates>>,
    /// The client authorities of each `ServerTls` that has these certificates. The lock is held for
    /// a whole reload, so that a slow one cannot overwrite the result of a later one.
    authorities: Mutex<Vec<Weak<AuthorityFile>>>,
}

/// The path of the authorities that a client's certificate must come from.
#[derive(Debug)]
pub(super) struct AuthorityFile {
    path: PathBuf,
    loaded: RwLock<Arc<RootCertStore>>,
}

impl CertificateFiles {
    pub fn load(pairs: Vec<(PathBuf, PathBuf)>) -> io::Result<Self> {
        let loaded = RwLock::new(Arc::new(Certificates::load(&pairs)?));
        Ok(Self { pairs, loaded, authorities: Mutex::default() })
    }

    /// Loads client authorities, which every reload then covers too.
    pub fn load_authorities(&self, path: PathBuf) -> io::Result<Arc<AuthorityFile>> {
        let mut all = self.authorities.lock();
        let loaded = RwLock::new(Arc::new(pem::roots(&path)?));
        let file = Arc::new(AuthorityFile { path, loaded });
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&file));
        Ok(file)
    }

    /// Replaces all the certificates and authorities, or none of them.
    pub fn reload(&self) -> io::Result<()> {
        let all = self.authorities.lock();
        let certificates = Certificates::load(&self.pairs)?;
        let files = all.iter().filter_map(Weak::upgrade);
        let read = files.map(|file| Ok((pem::roots(&file.path)?, file)));
        for (authorities, file) in read.collect::<io::Result<Vec<_>>>()? {
            if authorities.roots != file.authorities().roots {
                *file.loaded.write() = Arc::new(authorities);
            }
        }
        if !certificates.chains().eq(self.certificates().chains()) {
            *self.loaded.write() = Arc::new(certificates);
        }
        Ok(())
    }

    /// Returns the same `Arc` until a reload finds a chain that has changed.
    pub fn certificates(&self) -> Arc<Certificates> {
        self.loaded.read().clone()
    }
}

impl AuthorityFile {
    /// Returns the same `Arc` until a reload finds that the authorities have changed.
    pub fn authorities(&self) -> Arc<RootCertStore> {
        self.loaded.read().clone()
    }
}
