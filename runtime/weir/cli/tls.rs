//! The flags that protect a node's API when it listens beyond loopback.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use clap::builder::FalseyValueParser;

use crate::api::{Tls, TlsOptions};

#[derive(Args)]
pub struct TlsFlags {
    /// Serve https, with this PEM certificate or chain. WEIR_CA names the authorities of other nodes
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Allow plain http beyond loopback, for when a proxy or a service mesh provides TLS
    #[arg(long, env = "WEIR_TLS_PROXY", value_parser = FalseyValueParser::new())]
    tls_proxy: bool,
}

impl TlsFlags {
    pub fn protection(&self) -> Result<TlsOptions> {
        let files = self.tls_cert.as_ref().zip(self.tls_key.as_ref());
        let tls = files.map(|(certificate, key)| Tls::new(certificate, key)).transpose()?;
        Ok(TlsOptions { tls, has_proxy: self.tls_proxy })
    }
}
