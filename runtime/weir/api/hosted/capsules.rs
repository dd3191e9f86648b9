//! The routes of an application's capsules, on whichever node they are. A capsule records a guest's failure, so
//! that `weir reproduce` can run it again.

use axum::Extension;
use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine};

use weir_engine::capsule::{Capsule, Label};

use super::request::{Admitted, Answer, run_blocking};
use crate::api::ApiError;
use crate::api::error::Problem;
use crate::hosting::Role;

/// A larger component is left out of a download.
const MAX_WASM_BYTES: usize = 32 << 20;

/// The latest failures of an application's guests, the latest first.
#[utoipa::path(get, path = "/v1/apps/{app}/capsules", operation_id = "list_capsules", params(("app" = String, Path)), responses(
    (status = OK, body = [Label]),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn list(Extension(request): Admitted) -> Answer<Vec<Label>> {
    run_blocking(request, |request, host| {
        let mut all = host.capsules(&request.app())?.list();
        let others = request.ask_peers(|node| {
            node.get::<Vec<Label>>(&["apps", request.path_param("app"), "capsules"], ())
        });
        // A peer that does not answer is left out.
        for labels in others.unwrap_or_default().into_iter().flatten() {
            all.extend(labels);
        }
        all.sort_by_key(|label| std::cmp::Reverse(label.at));
        Ok(all)
    })
    .await
}

/// One capsule with its component, for `weir reproduce`. It needs a token that may deploy.
#[utoipa::path(get, path = "/v1/apps/{app}/capsules/{id}", params(("app" = String, Path), ("id" = String, Path)), responses(
    (status = OK, body = Capsule),
    (status = FORBIDDEN, body = Problem),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn download(Extension(request): Admitted) -> Answer<Capsule> {
    run_blocking(request, |request, host| {
        let app = request.app();
        let id = request.path_param("id");
        if request.grant.role < Role::Deploy && !request.is_from_peer() {
            return Err(ApiError::forbidden(
                "a capsule holds the application's code, so this needs a token that may deploy",
            ));
        }
        let elsewhere = || {
            request
                .ask_peers(|node| node.get(&["apps", &app.name, "capsules", id], ()))
                .ok()?
                .into_iter()
                .flatten()
                .next()
        };
        let absent = || {
            ApiError::new(
                StatusCode::NOT_FOUND,
                format!("there is no such capsule; see `weir capsules {}`", app.name),
            )
        };
        let mut capsule = host.capsules(&app)?.find(id).or_else(elsewhere).ok_or_else(absent)?;
        if !request.is_from_peer() {
            capsule.wasm = host
                .fetch_component(&app, &capsule.digest, MAX_WASM_BYTES)?
                .map(|wasm| BASE64_STANDARD.encode(wasm));
        }
        Ok(capsule)
    })
    .await
}
