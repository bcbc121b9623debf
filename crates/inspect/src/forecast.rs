//! `/forecast`: what a deploy would leave behind, for the page.

use handbell_http::Reply;
use handbell_net::TcpServer;
use serde_json::json;

use crate::routes::send_json;

#[cfg(feature = "restart")]
pub(crate) fn answer(server: &TcpServer, reply: Reply) {
    // A loop that is blocked cannot be asked.
    reply.timeout(std::time::Duration::from_secs(2)).later(|later, _| {
        server.forecast_restart(|forecast| {
            later.finish(move |reply| {
                let staying: Vec<_> = forecast
                    .staying()
                    .map(|(why, count)| json!({ "why": why, "count": count }))
                    .collect();
                let (moving, busy) = (forecast.moving(), forecast.busy());
                send_json(reply, &json!({ "moving": moving, "busy": busy, "staying": staying }));
            });
        });
    });
}

#[cfg(not(feature = "restart"))]
pub(crate) fn answer(server: &TcpServer, reply: Reply) {
    let count: u64 = server.all_loops().iter().map(|it| handbell_net::Stats::of(it).open()).sum();
    let staying =
        json!([{ "why": "the program was built without the feature restart", "count": count }]);
    send_json(reply, &json!({ "moving": 0, "busy": 0, "staying": staying }));
}
