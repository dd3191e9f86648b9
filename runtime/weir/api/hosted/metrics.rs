//! The metrics of the applications and tenants that a caller may see.

use std::sync::Arc;

use axum::Extension;
use axum::response::Response;

use weir_model::quota::Metered;

use super::apps::{visible_apps, with_hosting_status};
use super::request::{Admitted, run_blocking};
use crate::api::lag::LagMonitor;
use crate::api::metrics::{Scrape, label};
use crate::api::{ApiError, AppApi, Credentials};
use crate::hosting::{AppId, Host};

pub(super) fn monitor_lags(host: &Arc<Host>) -> LagMonitor<AppId> {
    let listed = host.clone();
    let host = host.clone();
    let list = move || {
        let mut ids = Vec::new();
        for tenant in listed.tenants() {
            let id = |name: &String| AppId { tenant: tenant.name.clone(), name: name.clone() };
            ids.extend(tenant.apps.keys().map(id));
        }
        ids
    };
    LagMonitor::start(list, move |id| {
        let control = host.hosted_app(id).ok()?.control.clone();
        let log = host.node.log.clone();
        let deployed = || Some(host.app(id).ok()?.current.plan(&id.name).ok()?.1);
        AppApi::new(&id.name, control, log, Credentials::default()).measure_lags(deployed)
    })
}

/// This node's metrics, for Prometheus. The administrator gets every tenant's, and a tenant gets its own.
#[utoipa::path(get, path = "/metrics", responses(
    (status = OK, body = str, content_type = "application/openmetrics-text"),
))]
pub(super) async fn metrics(
    Extension(request): Admitted,
    Extension(lags): Extension<Arc<LagMonitor<AppId>>>,
) -> Result<Response, ApiError> {
    let scraped = run_blocking(request, move |request, host| {
        let mut scrape = Scrape::default();
        let ids = visible_apps(request, true);
        lags.refresh(&ids);
        for id in ids {
            let status = request
                .state
                .app_api(&id)
                .and_then(|it| with_hosting_status(host, &id, it.status_from_memory()));
            if let (Ok(status), Ok(hosted)) = (status, host.hosted_app(&id)) {
                scrape.owner = [label("tenant", &id.tenant), label("app", &id.name)].concat();
                scrape.add_status(&status);
                scrape.add_lags(lags.latest(&id));
                scrape.add_app_status(&hosted.control.app_status.lock());
                let version = status.version.map(|version| (Vec::new(), version.into()));
                scrape.gauges("version", "The latest version that is deployed", version);
            }
        }
        for tenant in host
            .tenants()
            .iter()
            .filter(|it| request.is_administrator || it.name == request.grant.tenant)
        {
            scrape.owner = label("tenant", &tenant.name);
            add_usage(&mut scrape, host.tenant_state(&tenant.name).account.usage());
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
