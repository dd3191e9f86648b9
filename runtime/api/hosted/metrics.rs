//! The metrics of the applications and tenants that a caller may see.

use axum::Extension;
use axum::response::Response;

use super::apps::{status_of, visible};
use super::gate::Admitted;
use crate::api::Refusal;
use crate::api::metrics::{Scrape, label};
use crate::quota::Metered;

/// This node's metrics, for Prometheus: every tenant's for the operator, and else the token's own.
#[utoipa::path(get, path = "/metrics", responses(
    (status = OK, body = str, content_type = "application/openmetrics-text"),
))]
pub(super) async fn metrics(Extension(call): Admitted) -> Result<Response, Refusal> {
    let scraped = call.work(|call, host| {
        let mut scrape = Scrape::default();
        for id in visible(call, true) {
            if let (Ok(status), Ok(hosted)) = (status_of(&call.gate, &id, true), host.hosted(&id)) {
                scrape.owner = [label("tenant", &id.tenant), label("app", &id.name)].concat();
                scrape.of_status(&status);
                scrape.of_board(&hosted.control.board.lock());
                let version = status.version.map(|version| (Vec::new(), version.into()));
                scrape.gauges("version", "The latest version that is deployed", version);
            }
        }
        for tenant in
            host.tenants().iter().filter(|it| call.is_operator || it.name == call.grant.tenant)
        {
            scrape.owner = label("tenant", &tenant.name);
            add_usage(&mut scrape, host.seat(&tenant.name).account.metered());
        }
        scrape.finish()
    });
    Ok(scraped.await?.0)
}

fn add_usage(scrape: &mut Scrape, used: Metered) {
    let one = |value: f64| [(Vec::new(), value)];
    scrape.counters("tenant_cpu_seconds", "CPU time of its tasks", one(used.cpu_seconds));
    scrape.counters(
        "tenant_output_bytes",
        "What it has written to the log",
        one(used.output_bytes as f64),
    );
    scrape.counters("tenant_log_lines", "What its guests have logged", one(used.log_lines as f64));
    scrape.gauges("tenant_memory_bytes", "Memory of its guests", one(used.memory_bytes as f64));
    scrape.gauges("tenant_state_bytes", "Its state on disk", one(used.state_bytes as f64));
}
