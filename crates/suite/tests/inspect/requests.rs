//! What the inspector answers, and whom.

use std::io::Write;
use std::process::{Command, Stdio};

use handbell::inspect::Inspector;
use suite::Process;

use crate::support::*;

fn check_with_promtool(page: &[u8]) {
    let mut promtool =
        Command::new("promtool").args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
    promtool.stdin.take().unwrap().write_all(page).unwrap();
    assert!(promtool.wait().unwrap().success());
}

#[test]
fn the_metrics_follow_the_conventions_and_leave_out_the_inspectors_own_work() {
    let inspector = Inspector::new(ANY_PORT).metrics(|metrics| {
        metrics.counter("lines-said_total", "Lines\nthat were said.", 7.0);
        metrics.append("# HELP rooms Rooms.\r\n# TYPE rooms gauge\r\nrooms{kind=\"open\"} 2");
    });
    let server = Inspected::with(inspector, |it| it.threads(2).buffer_budget(12_345_678)).unwrap();
    let _client = server.client();
    let [first, second] = [0, 1].map(|index| server.server.loops()[index].number());
    suite::wait_until("the reply is counted", || {
        server
            .get("/metrics")
            .text()
            .contains(&format!("handbell_sent_bytes_total{{loop=\"{first}\"}} 3\n"))
    });
    let page = server.get("/metrics");
    for line in [
        format!("handbell_connections_open{{loop=\"{first}\"}} 1"),
        format!("handbell_connections_accepted_total{{loop=\"{second}\"}} 0"),
        "handbell_buffer_budget_bytes 12345678".into(),
        "lines_said_total 7".into(),
        "rooms{kind=\"open\"} 2".into(),
    ] {
        assert!(page.text().lines().any(|it| it == line), "{line} is not in {}", page.text());
    }
    assert_eq!(page.text().matches("\nhandbell_connections_open{").count(), 3);
    if suite::have(&["promtool"]) {
        check_with_promtool(&page.body);
    }
}

#[test]
fn a_loop_has_one_number_in_its_threads_name_and_in_both_pages_of_metrics() {
    let (server, address) = Process::serve("http", &["--threads", "2", "--inspect", ANY_PORT]);
    for page in [get(inspector_of(&server), "/metrics"), get(address, "/metrics")] {
        let numbers = page
            .text()
            .lines()
            .filter_map(|it| it.strip_prefix("handbell_turns_total{loop=\"")?.get(..1));
        assert_eq!(numbers.collect::<String>(), "012");
    }
    if let Ok(tasks) = std::fs::read_dir(format!("/proc/{}/task", server.child.id())) {
        let names: String = tasks
            .map(|it| std::fs::read_to_string(it.unwrap().path().join("comm")).unwrap())
            .collect();
        assert!(names.contains("loop-1\n") && names.contains("loop-2\n"), "{names}");
    }
}

#[test]
fn only_its_own_host_is_answered_and_only_to_read() {
    let server = Inspected::with(Inspector::new(ANY_PORT).host("Admin.example"), |it| it).unwrap();
    let status = |target, host| request(server.inspector, target, host).status;
    for host in ["127.0.0.1", "LOCALHOST:1", "[::1]:9", "[::1]", "admin.example:80"] {
        assert_eq!(status("GET /ready", host), 200, "{host}");
    }
    for host in ["other.example", "localhost.other.example", "127.0.0.1.example:80", "192.0.2.1"] {
        assert_eq!(status("GET /connections", host), 403, "{host}");
    }
    assert_eq!(status("GET http://other.example/connections", "localhost"), 403);
    assert_eq!([status("POST /ready", "localhost"), status("GET /quit", "localhost")], [405, 404]);
}

#[test]
fn it_listens_beyond_loopback_only_if_it_is_told_to() {
    // No interface has this address, which is kept for documentation, so nothing is ever bound.
    let error = |inspector| Inspected::with(inspector, |it| it).err().unwrap();
    for address in ["0.0.0.0:0", "[::]:0", "192.0.2.1:0"] {
        assert!(error(Inspector::new(address)).to_string().contains("allow_remote"), "{address}");
    }
    let allowed = error(Inspector::new("192.0.2.1:0").allow_remote());
    assert_eq!(allowed.kind(), std::io::ErrorKind::AddrNotAvailable, "{allowed}");
}
