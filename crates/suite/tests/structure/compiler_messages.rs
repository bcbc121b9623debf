//! Common mistakes give a compiler message that names the cure.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

const PRELUDE: &str = "
    use handbell::http::*;
    use handbell::prelude::*;
    use handbell::ws::{self, *};

    struct Player;
    impl Handler<u32> for Player {
        fn on_message(&mut self, _: &mut TcpConnection, _: &mut u32, _: &mut Input) -> io::Result<()> { Ok(()) }
    }
    impl WsHandler<u32> for Player {
        fn on_message(&mut self, _: &mut WsConnection, _: &mut u32, _: Message) -> io::Result<()> { Ok(()) }
    }
    async fn slow(_: &Request<'_>, _: Reply<'_>) {}
";

/// What the compiler says of `statement`, or `None` if it compiles.
fn errors_with(library: &Path, statement: &str) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("mistake.rs");
    fs::write(&source, format!("{PRELUDE} fn main() {{ {statement}; }}")).unwrap();
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
    rustc.args(["--edition=2024", "--emit=metadata", "-Awarnings", "--out-dir"]).arg(folder.path());
    rustc
        .arg("-L")
        .arg(library.parent().unwrap())
        .arg(format!("--extern=handbell={}", library.display()));
    let output = rustc.arg(source).output().unwrap();
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into())
}

fn errors(statement: &str) -> String {
    // The newest build of the library that has the features which the prelude uses.
    static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = env::current_exe().unwrap().parent().unwrap().to_owned();
        let mut builds: Vec<_> =
            fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
        builds.retain(|path| {
            path.to_string_lossy().contains("/libhandbell-")
                && path.extension() == Some("rlib".as_ref())
        });
        builds.sort_by_key(|path| path.metadata().unwrap().modified().unwrap());
        builds
            .into_iter()
            .rfind(|path| errors_with(path, "").is_none())
            .expect("the library is built")
    });
    errors_with(&LIBRARY, statement).unwrap_or_default()
}

#[test]
fn a_handler_without_its_state_is_told_of_with_state() {
    for mistake in [
        r#"TcpServer::builder().listen("127.0.0.1:0", |_| Player)"#,
        r#"TcpServer::builder().listen("127.0.0.1:0", |_| Http::stateful(|_, _, _: &mut u32| {}))"#,
        "Http::new(|request, reply| ws::accept(request, reply, Player))",
    ] {
        let errors = errors(mistake);
        assert!(errors.contains("with_state(&state)"), "{mistake}: {errors}");
    }
}

#[test]
fn an_async_route_is_told_of_spawn() {
    for mistake in ["Http::new(slow)", "Http::new(async |_, _| {})", r#"Http::new(|_, _| "hello")"#]
    {
        let errors = errors(mistake);
        assert!(errors.contains("reply.spawn("), "{mistake}: {errors}");
    }
    assert_eq!(errors("Http::new(|_, _| todo!())"), "");
}
