//! Abstract Unix addresses, and paths that only look like them.

use std::env;
use std::os::unix::net::UnixStream;
use std::path::Path;

use handbell::Backend;

use crate::support::*;

#[cfg(target_os = "linux")]
suite::on_every_backend!(an_abstract_address_is_served_and_printed);

#[cfg(target_os = "linux")]
fn an_abstract_address_is_served_and_printed(backend: Backend) {
    use std::io::ErrorKind;
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::SocketAddr;
    use std::process;

    use handbell::{Acceptor, Endpoint};
    use socket2::{Domain, SockAddr, Socket, Type};

    let name = format!("handbell-{}-{backend}", process::id());
    let text = format!("unix:\0{name}");
    let server = Reporting::start(backend, [Acceptor::new(&text).reuse_port(true)]).unwrap();
    let address = server.server.local_addr();
    assert_eq!(address.to_string(), format!("unix:\\0{name}"));
    assert_eq!(Endpoint::from(address), Endpoint::from(&text));

    UnixStream::connect_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    assert_eq!(server.accepted().1, *address);
    assert_eq!(dial(backend, address).unwrap().0, *address);
    assert_eq!(server.accepted().0.as_path(), None);

    let named = Socket::new(Domain::UNIX, Type::STREAM, None).unwrap();
    named.bind(&SockAddr::unix(format!("\0{name}\nclient")).unwrap()).unwrap();
    named.connect(&SockAddr::unix(address.as_path().unwrap()).unwrap()).unwrap();
    assert_eq!(server.accepted().0.to_string(), format!("unix:\\0{name}\\nclient"));

    assert_eq!(Reporting::start(backend, [text.into()]).unwrap_err().kind(), ErrorKind::AddrInUse);
}

#[cfg(not(target_os = "linux"))]
#[test]
fn an_abstract_address_is_refused() {
    let error = Reporting::start(Backend::Auto, ["unix:\0bell".into()]).unwrap_err();
    assert!(error.to_string().contains("only Linux has abstract names"), "{error}");
}

#[test]
fn an_at_sign_starts_the_name_of_a_file() {
    // No other test in this program uses a relative path.
    let (dir, before) = (tempfile::tempdir().unwrap(), env::current_dir().unwrap());
    env::set_current_dir(&dir).unwrap();
    let started = Reporting::start(Backend::Auto, ["unix:@bell".into()]);
    env::set_current_dir(before).unwrap();
    let server = started.unwrap();
    UnixStream::connect(dir.path().join("@bell")).unwrap();
    assert_eq!(server.accepted().1.as_path(), Some(Path::new("@bell")));
}

#[test]
fn a_path_that_the_kernel_cannot_take_whole_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    for (name, cause) in [("bell\0.sock", "NUL byte"), (&"a".repeat(108), "too long")] {
        let error = Reporting::start(Backend::Auto, [dir.path().join(name).into()]).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}
