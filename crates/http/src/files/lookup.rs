//! Finds what a path leads to now, on the loop or on a worker.

use std::sync::Arc;
use std::time::SystemTime;

use handbell_core::driver::{Blocking, FileError, FileRoot};

use super::resource::Resource;
use super::target::Target;

pub(super) enum Found {
    File(Arc<Resource>),
    /// A directory that has an index, and was asked for without its last slash.
    Directory,
}

/// `known` is what the path led to before. If the file has not changed, it is not read again.
pub(super) fn look_up(
    root: &FileRoot,
    target: &Target,
    known: Option<Arc<Resource>>,
    blocking: Blocking,
) -> Result<Found, FileError> {
    let now = SystemTime::now();
    match root.open(target.path(), blocking) {
        Ok((file, metadata)) => Ok(Found::File(match known {
            Some(known) if known.is_current(&metadata) => known,
            _ => Arc::new(Resource::load(file, &metadata, now, target, blocking)?),
        })),
        Err(FileError::NotFound) => {
            let index = target.index().ok_or(FileError::NotFound)?;
            root.open(&index, blocking).map(|_| Found::Directory)
        }
        Err(error) => Err(error),
    }
}
