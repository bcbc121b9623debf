//! Finds the route for a request, and answers it.

use std::io;

use handbell::http::{Method, Reply, Request, Status};
use matchit::Router;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::app::{App, LoopStats};
use crate::feed;

pub const JSON: &str = "application/json";
const DEFAULT_LIMIT: usize = 20;

#[derive(Clone, Copy)]
pub enum Resource {
    Notes,
    Note,
    Feed,
    Stats,
    Load,
}

pub fn router() -> Router<Resource> {
    let mut router = Router::new();
    for (path, resource) in [
        ("/notes", Resource::Notes),
        ("/notes/{id}", Resource::Note),
        ("/feed", Resource::Feed),
        ("/stats", Resource::Stats),
        ("/load", Resource::Load),
    ] {
        router.insert(path, resource).expect("the paths do not overlap");
    }
    router
}

pub fn route(app: &App, request: &Request, reply: Reply, stats: &mut LoopStats) {
    stats.requests += 1;
    let Ok(found) = app.router.at(request.path()) else { return reply.error(Status::NOT_FOUND) };
    let id = found.params.get("id").and_then(|id| id.parse().ok());
    match (found.value, request.method()) {
        (Resource::Notes, Method::GET | Method::HEAD) => list(app, request, reply),
        (Resource::Notes, Method::POST) => create(app, request, reply),
        (Resource::Notes, _) => not_allowed(reply, "GET, HEAD, POST"),
        (Resource::Note, Method::GET | Method::HEAD) => {
            match id.and_then(|id| app.notes.read().get(id)) {
                Some(note) => send_json(reply, &note),
                None => reply.error(Status::NOT_FOUND),
            }
        }
        (Resource::Note, Method::DELETE) => {
            match app.notes.write().map(|mut notes| notes.remove(id?)) {
                Ok(Some(_)) => reply.status(Status::NO_CONTENT).body(""),
                Ok(None) => reply.error(Status::NOT_FOUND),
                Err(_) => reply.error(Status::SERVICE_UNAVAILABLE),
            }
        }
        (Resource::Note, _) => not_allowed(reply, "GET, HEAD, DELETE"),
        (Resource::Feed, Method::GET | Method::HEAD) => feed::follow(app, request, reply),
        (Resource::Stats, Method::GET | Method::HEAD) => send_json(reply, stats),
        (Resource::Load, Method::GET | Method::HEAD) => load(reply),
        _ => not_allowed(reply, "GET, HEAD"),
    }
}

fn list(app: &App, request: &Request, reply: Reply) {
    let (mut text, mut limit) = (String::new(), DEFAULT_LIMIT);
    for (name, value) in form_urlencoded::parse(request.query().unwrap_or("").as_bytes()) {
        match (&*name, value.parse()) {
            ("contains", _) => text = value.into_owned(),
            ("limit", Ok(number)) => limit = number,
            ("limit", Err(_)) => return bad_request(reply, "the limit must be a whole number"),
            _ => {}
        }
    }
    let notes = app.notes.read().search(&text, limit);
    send_json(reply, &notes);
}

#[derive(Deserialize)]
struct NewNote {
    text: String,
}

fn create(app: &App, request: &Request, reply: Reply) {
    // A page on another site cannot make a browser send this type without asking us first.
    let mut media_type = request.header("content-type").unwrap_or(b"").split(|&it| it == b';');
    if !media_type.next().is_some_and(|it| it.trim_ascii().eq_ignore_ascii_case(JSON.as_bytes())) {
        return reply.error(Status::UNSUPPORTED_MEDIA_TYPE);
    }
    let new: NewNote = match serde_json::from_slice(request.body()) {
        Ok(new) => new,
        Err(error) => return bad_request(reply, &error.to_string()),
    };
    // This fails once a restart has taken the notes to another process, where the client can try again.
    let Ok(mut notes) = app.notes.write() else { return reply.error(Status::SERVICE_UNAVAILABLE) };
    let note = notes.add(new.text);
    // The lock keeps the feed in the order of the ids. The topics move only along with the notes.
    let _ = app.topics.publish(feed::TOPIC, json!(note).to_string());
    drop(notes);
    let location = format!("/notes/{}", note.id);
    send_json(reply.status(Status::CREATED).header("Location", location), &note);
}

/// A route that awaits. A database driver or an HTTP client would take the place of `tokio::fs`.
fn load(reply: Reply) {
    reply.spawn(load_average(), |outcome, reply| match outcome {
        Ok(load) => send_json(reply, &json!({ "load": load })),
        Err(error) => {
            log::error!("cannot read the load average: {error}");
            reply.error(Status::SERVICE_UNAVAILABLE);
        }
    });
}

async fn load_average() -> io::Result<Vec<f64>> {
    let text = tokio::fs::read_to_string("/proc/loadavg").await?;
    text.split(' ').take(3).map(|number| number.parse().map_err(io::Error::other)).collect()
}

fn send_json(reply: Reply, value: &impl Serialize) {
    reply.header("Content-Type", JSON).payload(json!(value).to_string());
}

fn bad_request(reply: Reply, cause: &str) {
    send_json(reply.status(Status::BAD_REQUEST), &json!({ "error": cause }));
}

fn not_allowed(reply: Reply, methods: &str) {
    reply.header("Allow", methods).error(Status::METHOD_NOT_ALLOWED);
}
