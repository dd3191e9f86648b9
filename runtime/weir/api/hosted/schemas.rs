//! The routes that say what a tenant's topics hold: its streams and tables, and schemas.

use std::collections::BTreeMap;

use axum::Extension;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use weir_model::codec::{
    Published, RegistryOutage, SchemaBackend, SchemaId, SchemaSelector, SchemaText,
};
use weir_plan::sql::Relation;

use super::request::{Admitted, Answer, run_blocking};
use crate::api::error::Problem;
use crate::api::{ApiError, Client};
use crate::hosting::Access;

/// What an application that was deployed as SQL has declared.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Declarations {
    pub app: String,
    pub relations: Vec<Relation>,
    /// The texts of the application's schema files, by path.
    pub files: BTreeMap<String, String>,
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct SchemaQuery {
    /// The schema's id in the registry.
    id: Option<u32>,
    /// The schema's GUID, in place of `id`.
    #[param(value_type = Option<String>)]
    guid: Option<Uuid>,
    /// A subject, or with an `id` the subject in whose context that counts. Without `-key` or `-value`, it must name a topic that the tenant may read.
    subject: Option<String>,
    /// The subject's version. By default, the latest.
    version: Option<u32>,
}

/// The streams and tables of the tenant's applications.
#[utoipa::path(get, path = "/v1/catalog", responses((status = OK, body = [Declarations])))]
pub(super) async fn declarations(Extension(request): Admitted) -> Answer<Vec<Declarations>> {
    run_blocking(request, |request, host| {
        let tenant = host.tenant(&request.grant.tenant)?;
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

/// A schema from the server's schema registry, with all that it refers to, or null if there is none.
#[utoipa::path(get, path = "/v1/schemas", params(SchemaQuery), responses(
    (status = OK, body = Option<Published>),
    (status = CONFLICT, body = Problem, description = "The server has no registry"),
    (status = SERVICE_UNAVAILABLE, body = Problem, description = "The registry did not answer"),
))]
pub(super) async fn schema(Extension(request): Admitted) -> Answer<Option<Published>> {
    run_blocking(request, |request, host| {
        let wanted = match request.query()? {
            SchemaQuery { id: Some(id), guid: None, subject, version: None } => {
                if let Some(subject) = &subject {
                    host.tenant(&request.grant.tenant)?.check_subject(Access::Read, subject)?;
                }
                SchemaSelector::Id {
                    id: SchemaId::Number(id),
                    subject: subject.unwrap_or_default(),
                }
            }
            SchemaQuery { id: None, guid: Some(guid), subject: None, version: None } => {
                SchemaSelector::Id { id: SchemaId::Guid(guid), subject: String::new() }
            }
            SchemaQuery { id: None, guid: None, subject: Some(subject), version } => {
                host.tenant(&request.grant.tenant)?.check_subject(Access::Read, &subject)?;
                SchemaSelector::Subject { subject, version }
            }
            _ => {
                return Err(ApiError::invalid(
                    "give an `id`, a `guid`, or a `subject` with any `version`",
                ));
            }
        };
        host.schemas.fetch(&wanted).map_err(|error| {
            if error.is::<RegistryOutage>() {
                error.into()
            } else {
                ApiError::new(StatusCode::CONFLICT, format!("{error:#}"))
            }
        })
    })
    .await
}

/// Reads schemas through the server, for commands that are given no schema registry of their own.
impl SchemaBackend for Client {
    fn fetch(&self, wanted: &SchemaSelector) -> anyhow::Result<Option<Published>> {
        let query = match wanted.clone() {
            SchemaSelector::Id { id: SchemaId::Number(id), subject } => SchemaQuery {
                id: Some(id),
                subject: Some(subject).filter(|it| !it.is_empty()),
                ..SchemaQuery::default()
            },
            SchemaSelector::Id { id: SchemaId::Guid(guid), .. } => {
                SchemaQuery { guid: Some(guid), ..SchemaQuery::default() }
            }
            SchemaSelector::Subject { subject, version } => {
                SchemaQuery { subject: Some(subject), version, ..SchemaQuery::default() }
            }
        };
        self.get(&["schemas"], query).map_err(|error| {
            if error.status.is_server_error() {
                RegistryOutage(format!("cannot be reached through the server: {error}")).into()
            } else {
                error.into()
            }
        })
    }

    fn register(&self, _: &str, _: &SchemaText) -> anyhow::Result<u32> {
        anyhow::bail!("a server registers only its applications' schemas; give --schema-registry")
    }
}
