//! The routes of the capsules that an application's failures have left, on whichever node.

use axum::Extension;
use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine};

use weir_engine::capsule::{Capsule, Label};

use super::Answer;
use super::gate::{Admitted, forbidden};
use crate::api::Refusal;
use crate::api::routes::Problem;
use crate::hosting::Role;

/// A larger component is left out of a download.
const MAX_WASM_BYTES: usize = 32 << 20;

/// The latest failures of an application's guests, the latest first.
#[utoipa::path(get, path = "/v1/apps/{app}/capsules", operation_id = "list_capsules", params(("app" = String, Path)), responses(
    (status = OK, body = [Label]),
    (status = NOT_FOUND, body = Problem),
))]
pub(super) async fn list(Extension(call): Admitted) -> Answer<Vec<Label>> {
    call.work(|call, host| {
        let mut all = host.capsules(&call.app())?.list();
        let others = call
            .ask_peers(|node| node.get::<Vec<Label>>(&["apps", call.name("app"), "capsules"], ()));
        all.extend(others.into_iter().flatten().flatten().flatten());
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
pub(super) async fn download(Extension(call): Admitted) -> Answer<Capsule> {
    call.work(|call, host| {
        let (app, id) = (call.app(), call.name("id"));
        if call.grant.role < Role::Deploy && !call.is_of_peer() {
            return Err(forbidden(
                "a capsule holds the application's code, so this needs a token that may deploy",
            ));
        }
        let elsewhere = || {
            call.ask_peers(|node| node.get(&["apps", &app.name, "capsules", id], ()))
                .ok()?
                .into_iter()
                .flatten()
                .next()
        };
        let absent = || {
            Refusal::new(
                StatusCode::NOT_FOUND,
                format!("there is no such capsule; see `weir capsules {}`", app.name),
            )
        };
        let mut capsule = host.capsules(&app)?.find(id).or_else(elsewhere).ok_or_else(absent)?;
        if !call.is_of_peer() {
            capsule.wasm = host
                .wasm(&app, &capsule.digest, MAX_WASM_BYTES)?
                .map(|wasm| BASE64_STANDARD.encode(wasm));
        }
        Ok(capsule)
    })
    .await
}
