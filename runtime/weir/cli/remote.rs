//! The flags that find a running node, and the token that goes with them.

use std::fs;
use std::io::Write;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use axum::http::Uri;
use clap::Args;

use super::Usage;
use crate::api::{self, Client, Credentials};
use crate::hosting::new_secret;

const DEFAULT_URL: &str = "http://127.0.0.1:7700";

#[derive(Args)]
#[command(next_help_heading = "Which server")]
pub struct Remote {
    /// Any node of `weir serve` or `weir run --listen`. WEIR_TOKEN holds the token, and WEIR_CA may
    /// name a PEM file of authorities for https [default: http://127.0.0.1:7700]
    #[arg(long, env = "WEIR_URL", value_name = "URL", value_parser = url)]
    pub url: Option<String>,
    /// The tenant to act for, with the operator's token [default: the token's own, or `default`]
    #[arg(long, env = "WEIR_TENANT", value_name = "NAME")]
    pub tenant: Option<String>,
    /// Send the token in plain http to another machine, since a service mesh provides TLS
    #[arg(long, env = "WEIR_TLS_PROXY", value_parser = clap::builder::FalseyValueParser::new())]
    pub tls_proxy: bool,
}

impl Remote {
    pub fn client(&self) -> Result<Client> {
        self.client_of(self.url.as_deref().unwrap_or(DEFAULT_URL))
    }

    pub fn client_of(&self, url: &str) -> Result<Client> {
        let kept = || fs::read_to_string(token_path().filter(|_| is_loopback(url))?).ok();
        // One that is set but empty, as when making it has failed, must not stand for the operator's.
        let token = match std::env::var_os("WEIR_TOKEN") {
            Some(_) => token("WEIR_TOKEN"),
            None => token("WEIR_ADMIN_TOKEN").or_else(|| trimmed(&kept()?)),
        };
        ensure!(
            token.is_none() || self.tls_proxy || !api::is_remote_plain_http(url),
            Usage(format!(
                "the token would travel to {url} in plain http; use https, or give --tls-proxy if a service mesh provides TLS"
            ))
        );
        let is_sound = token.iter().flat_map(|token| token.bytes()).all(|c| c.is_ascii_graphic());
        ensure!(is_sound, "WEIR_TOKEN is not a token: those are printable ASCII, with no spaces");
        Ok(Client::new(url, Credentials { tenant: self.tenant.clone(), ..credentials(token)? }))
    }
}

/// With the authorities in `WEIR_CA`.
pub fn credentials(token: Option<String>) -> Result<Credentials> {
    trusting("WEIR_CA", token)
}

/// With the authorities in the file that a variable names.
pub fn trusting(variable: &str, token: Option<String>) -> Result<Credentials> {
    let Some(path) = std::env::var_os(variable).filter(|path| !path.is_empty()) else {
        return Ok(Credentials::with_token(token));
    };
    let read = || Credentials::with_token(token).trusting(&fs::read(&path)?);
    read().with_context(|| format!("cannot use {variable}, {}", path.display()))
}

fn url(text: &str) -> Result<String> {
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

pub fn token(variable: &str) -> Option<String> {
    trimmed(&std::env::var(variable).ok()?)
}

/// One that was read from a file often ends in a line break.
fn trimmed(token: &str) -> Option<String> {
    Some(token.trim().to_owned()).filter(|token| !token.is_empty())
}

/// Where what is one user's is kept.
pub fn state_folder() -> Option<PathBuf> {
    Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("weir"))
}

fn token_path() -> Option<PathBuf> {
    Some(state_folder()?.join("admin-token"))
}

/// The operator's token for a server that is given none. All of one user's servers share it.
pub fn provide_admin_token() -> Result<String> {
    let path =
        token_path().context("there is no home folder to keep a token in; set WEIR_ADMIN_TOKEN")?;
    let provide = || {
        let folder = path.parent().unwrap_or(&path);
        fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(file, "{}", new_secret()?)?;
        // If it is there, it stays.
        let _ = file.persist_noclobber(&path);
        trimmed(&fs::read_to_string(&path)?).context("it is empty")
    };
    let token = provide().with_context(|| {
        format!("cannot keep a token in {}; set WEIR_ADMIN_TOKEN", path.display())
    })?;
    tracing::info!(
        "the operator's token is in {}, where commands on this machine find it",
        path.display()
    );
    Ok(token)
}
