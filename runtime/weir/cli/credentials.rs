//! Finds the tokens and certificate authorities that commands use, and keeps the administrator's token.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use openssl::pkey::PKey;
use openssl::x509::X509;
use ureq::tls::{Certificate, ClientCert, PrivateKey};

use crate::api::Credentials;
use crate::hosting::new_secret;

/// Returns credentials for Weir's API, which trust the certificate authorities in `WEIR_CA`.
pub fn api_credentials(token: Option<String>) -> Result<Credentials> {
    credentials_trusting("WEIR_CA", token)
}

/// Returns credentials that trust the authorities in the PEM file that an environment variable names.
pub fn credentials_trusting(variable: &str, token: Option<String>) -> Result<Credentials> {
    let Some(path) = std::env::var_os(variable).filter(|path| !path.is_empty()) else {
        return Ok(Credentials::with_token(token));
    };
    let read = || Credentials::with_token(token).trusting(&fs::read(&path)?);
    read().with_context(|| format!("cannot use {variable}, {}", path.display()))
}

/// Reads the certificate and the key in the PEM files that two environment variables name. If the second is unset,
/// the key is in the certificate's file.
pub fn client_certificate(variable: &str, key_variable: &str) -> Result<Option<ClientCert>> {
    let named = |variable| {
        std::env::var_os(variable).filter(|path| !path.is_empty()).map(|path| (variable, path))
    };
    let Some((variable, path)) = named(variable) else {
        ensure!(named(key_variable).is_none(), "{key_variable} is set, but {variable} is not");
        return Ok(None);
    };
    let (key_variable, key_path) = named(key_variable).unwrap_or((variable, path.clone()));
    // The empty passphrase keeps OpenSSL from asking for one.
    let read_key =
        || anyhow::Ok(PKey::private_key_from_pem_passphrase(&fs::read(&key_path)?, b"")?);
    let key = read_key().with_context(|| {
        format!("cannot read an unencrypted key from {key_variable}, {}", key_path.display())
    })?;
    let read_chain = || {
        let chain = X509::stack_from_pem(&fs::read(&path)?)?;
        ensure!(
            chain.first().context("it has no certificate")?.public_key()?.public_eq(&key),
            "it is not for the key"
        );
        chain
            .iter()
            .map(|certificate| Ok(Certificate::from_der(&certificate.to_der()?).to_owned()))
            .collect::<Result<Vec<_>>>()
    };
    let chain =
        read_chain().with_context(|| format!("cannot use {variable}, {}", path.display()))?;
    Ok(Some(ClientCert::new_with_certs(
        &chain,
        PrivateKey::from_pem(&key.private_key_to_pem_pkcs8()?)?,
    )))
}

/// Returns the token in an environment variable, unless the variable is unset or blank.
pub fn token_from_env(variable: &str) -> Option<String> {
    trim_token(&std::env::var(variable).ok()?)
}

/// Trims a token, which often ends in a line break if it came from a file. A blank token gives `None`.
fn trim_token(token: &str) -> Option<String> {
    Some(token.trim().to_owned()).filter(|token| !token.is_empty())
}

/// Returns the folder in which Weir keeps the current user's files, such as `~/.local/state/weir`.
pub fn user_state_folder() -> Option<PathBuf> {
    Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("weir"))
}

fn admin_token_path() -> Option<PathBuf> {
    Some(user_state_folder()?.join("admin-token"))
}

/// Returns the token that [`ensure_admin_token`] has stored, if there is one.
pub fn stored_admin_token() -> Option<String> {
    trim_token(&fs::read_to_string(admin_token_path()?).ok()?)
}

/// Returns the administrator's token for a server that is given none, and generates it on first use. All
/// of one user's servers share this token.
pub fn ensure_admin_token() -> Result<String> {
    let path = admin_token_path()
        .context("there is no home folder to keep a token in; set WEIR_ADMIN_TOKEN")?;
    let create_or_read = || {
        let folder = path.parent().unwrap_or(&path);
        fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(file, "{}", new_secret()?)?;
        // This fails if a token is stored already. That token stays, and is the one read below.
        let _ = file.persist_noclobber(&path);
        trim_token(&fs::read_to_string(&path)?).context("it is empty")
    };
    let token = create_or_read().with_context(|| {
        format!("cannot keep a token in {}; set WEIR_ADMIN_TOKEN", path.display())
    })?;
    tracing::info!(
        "the operator's token is in {}, where commands on this machine find it",
        path.display()
    );
    Ok(token)
}
