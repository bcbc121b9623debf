//! Serving a directory over HTTP.

use super::*;

implements!(StaticFiles: Debug + Clone + Send + Sync);
methods! { static_files, StaticFiles:
    fn new(root: impl AsRef<Path>) -> io::Result<StaticFiles>;
    fn mount(this: StaticFiles, prefix: &str) -> StaticFiles;
    fn dot_files(this: StaticFiles, serve: bool) -> StaticFiles;
    fn serve(this: &StaticFiles, request: &Request, reply: Reply);
}

values!(Status: PRECONDITION_FAILED, RANGE_NOT_SATISFIABLE);
