//! The routes that say what a tenant's topics hold: its streams and tables, and schemas.

use std::collections::BTreeMap;

use axum::Extension;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use weir_model::codec::{Outage, Published, SchemaBackend, SchemaText, Wanted};
use weir_plan::sql::Relation;

use super::Answer;
use super::gate::Admitted;
use crate::api::routes::Problem;
use crate::api::{Client, Refusal};
use crate::hosting::Access;

/// What an application that was deployed as SQL has declared.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Declarations {
    pub app: String,
    pub relations: Vec<Relation>,
    /// The texts of its schemas' files, by path.
    pub files: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Sought {
    id: Option<u32>,
    /// In place of `id`. Without any `-key` or `-value`, it must match a topic that the tenant may read.
    subject: Option<String>,
    /// Of the subject: the latest by default.
    version: Option<u32>,
}

/// The streams and tables of the tenant's applications.
#[utoipa::path(get, path = "/v1/catalog", responses((status = OK, body = [Declarations])))]
pub(super) async fn declarations(Extension(call): Admitted) -> Answer<Vec<Declarations>> {
    call.work(|call, host| {
        let tenant = host.tenant(&call.grant.tenant)?;
        let all = tenant.apps.iter().filter(|(_, app)| !app.current.relations.is_empty());
        let all = all.map(|(name, app)| Declarations {
            app: name.clone(),
            relations: app.current.relations.clone(),
            files: app.current.files.clone(),
        });
        Ok(all.collect())
    })
    .await
}

/// A schema of the operator's registry, with all that it refers to; or null if it has none such.
#[utoipa::path(get, path = "/v1/schemas", params(Sought), responses(
    (status = OK, body = Option<Published>),
    (status = CONFLICT, body = Problem, description = "The server has no registry"),
    (status = SERVICE_UNAVAILABLE, body = Problem, description = "The registry did not answer"),
))]
pub(super) async fn schema(Extension(call): Admitted) -> Answer<Option<Published>> {
    call.work(|call, host| {
        let wanted = match call.query()? {
            Sought { id: Some(id), subject: None, version: None } => Wanted::Id(id),
            Sought { id: None, subject: Some(subject), version } => {
                host.tenant(&call.grant.tenant)?.check_subject(Access::Read, &subject)?;
                Wanted::Subject { subject, version }
            }
            _ => return Err(Refusal::invalid("give an `id`, or a `subject` with any `version`")),
        };
        host.schemas.fetch(&wanted).map_err(|error| match error.is::<Outage>() {
            true => error.into(),
            false => Refusal::new(StatusCode::CONFLICT, format!("{error:#}")),
        })
    })
    .await
}

/// The server's registry, for commands that are not told of one.
impl SchemaBackend for Client {
    fn fetch(&self, wanted: &Wanted) -> anyhow::Result<Option<Published>> {
        let sought = match wanted.clone() {
            Wanted::Id(id) => Sought { id: Some(id), subject: None, version: None },
            Wanted::Subject { subject, version } => {
                Sought { id: None, subject: Some(subject), version }
            }
        };
        self.get(&["schemas"], sought).map_err(|refusal| match refusal.status.is_server_error() {
            true => Outage(format!("cannot be reached through the server: {refusal}")).into(),
            false => refusal.into(),
        })
    }

    fn register(&self, _: &str, _: &SchemaText) -> anyhow::Result<u32> {
        anyhow::bail!("a server registers only its applications' schemas; give --schema-registry")
    }
}
