//! The fleet's figures, for Prometheus.

use std::sync::Arc;

use axum::{
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use metrics_exporter_prometheus::PrometheusBuilder;

use super::Site;

/// Each scrape has a recorder of its own, so a group that is gone leaves no series behind.
pub(super) async fn gauges(State(site): State<Arc<Site>>) -> Response {
    let mut status = match site.gate.status().await {
        Ok(status) => status,
        Err(error) => return (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")).into_response(),
    };
    // The exporter takes a backslash for the start of an escape, and would merge `a\"` with `a"`.
    for scope in status.groups.iter_mut().flat_map(|group| group.workers.iter_mut().chain([&mut group.total])) {
        scope.name = scope.name.replace('\\', r"\\");
    }
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || status.record_metrics());
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], recorder.handle().render()).into_response()
}
