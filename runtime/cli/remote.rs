//! The flags that find a running node, and the token that goes with them.

use anyhow::{Error, Result, anyhow, ensure};
use axum::http::StatusCode;
use clap::Args;

use crate::api::{Client, Refusal};

#[derive(Args)]
pub struct Remote {
    /// Any node of the application that was started with --listen. WEIR_TOKEN holds its token
    #[arg(long, env = "WEIR_URL", value_name = "URL", default_value = "http://127.0.0.1:7700", value_parser = url)]
    url: String,
}

impl Remote {
    pub fn client(&self) -> Client {
        Client::new(&self.url, token("WEIR_TOKEN"))
    }
}

fn url(text: &str) -> Result<String> {
    let url = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    ensure!(
        url.starts_with("http://") && url.parse::<axum::http::Uri>().is_ok(),
        "write it as http://HOST:PORT"
    );
    Ok(url)
}

/// One that was read from a file often ends in a line break.
pub fn token(variable: &str) -> Option<String> {
    std::env::var(variable)
        .ok()
        .map(|token| token.trim().to_owned())
        .filter(|token| !token.is_empty())
}

pub fn explain(refusal: Refusal) -> Error {
    match refusal.status {
        StatusCode::BAD_REQUEST => super::Usage(refusal.to_string()).into(),
        StatusCode::BAD_GATEWAY => {
            anyhow!(
                "{refusal}; start the node with `weir run --listen`, and name it by --url or WEIR_URL"
            )
        }
        _ => refusal.into(),
    }
}
