//! The flags that name a running node, and making a client for that node.

use anyhow::{Result, ensure};
use axum::http::Uri;
use clap::Args;

use super::credentials::{api_credentials, stored_admin_token, token_from_env};
use super::usage::UsageError;
use crate::api::{self, Client, Credentials};

const DEFAULT_URL: &str = "http://127.0.0.1:7700";

#[derive(Args)]
#[command(next_help_heading = "Which server")]
pub struct RemoteFlags {
    /// Any node of `weir serve` or `weir run --listen`. WEIR_TOKEN holds the token, and WEIR_CA may
    /// name a PEM file of authorities for https [default: http://127.0.0.1:7700]
    #[arg(long, env = "WEIR_URL", value_name = "URL", value_parser = parse_url)]
    pub url: Option<String>,
    /// The tenant to act for, with the operator's token [default: the token's own, or `default`]
    #[arg(long, env = "WEIR_TENANT", value_name = "NAME")]
    pub tenant: Option<String>,
    /// Send the token in plain http to another machine, for when a service mesh provides TLS
    #[arg(long, env = "WEIR_TLS_PROXY", value_parser = clap::builder::FalseyValueParser::new())]
    pub tls_proxy: bool,
}

impl RemoteFlags {
    pub fn client(&self) -> Result<Client> {
        self.client_for(self.url.as_deref().unwrap_or(DEFAULT_URL))
    }

    pub fn client_for(&self, url: &str) -> Result<Client> {
        let token = find_token(url);
        ensure!(
            token.is_none() || self.tls_proxy || !api::is_remote_plain_http(url),
            UsageError(format!(
                "the token would travel to {url} in plain http; use https, or give --tls-proxy if a service mesh provides TLS"
            ))
        );
        let is_printable =
            token.iter().flat_map(|token| token.bytes()).all(|c| c.is_ascii_graphic());
        ensure!(
            is_printable,
            "WEIR_TOKEN is not a token: those are printable ASCII, with no spaces"
        );
        Ok(Client::new(url, Credentials { tenant: self.tenant.clone(), ..api_credentials(token)? }))
    }
}

/// Chooses the token to send to a node. The administrator's stored token is sent only to loopback.
fn find_token(url: &str) -> Option<String> {
    // An empty WEIR_TOKEN, as when the command that was to create it has failed, must not fall back to the
    // administrator's token.
    if std::env::var_os("WEIR_TOKEN").is_some() {
        return token_from_env("WEIR_TOKEN");
    }
    match token_from_env("WEIR_ADMIN_TOKEN") {
        None if is_loopback(url) => stored_admin_token(),
        token => token,
    }
}

fn parse_url(text: &str) -> Result<String> {
    let url = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    ensure!(
        url.parse::<Uri>().is_ok_and(|uri| matches!(uri.scheme_str(), Some("http" | "https"))),
        "write it as http://HOST:PORT or https://HOST:PORT"
    );
    Ok(url)
}

fn is_loopback(url: &str) -> bool {
    url.parse::<Uri>().is_ok_and(|uri| uri.host().is_some_and(api::is_loopback))
}
