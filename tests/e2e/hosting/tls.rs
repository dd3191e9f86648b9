//! The API over https.

use openssl::asn1::Asn1Time;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::rsa::Rsa;
use openssl::x509::extension::SubjectAlternativeName;
use openssl::x509::{X509, X509Name};

use crate::support::{OPERATOR, Scratch, Server};

/// Writes `NAME.pem` and `NAME.key`, for loopback.
pub fn certify(folder: &Scratch, name: &str) -> Result<(), openssl::error::ErrorStack> {
    let (key, mut subject, mut certificate) =
        (PKey::from_rsa(Rsa::generate(2048)?)?, X509Name::builder()?, X509::builder()?);
    subject.append_entry_by_text("CN", name)?;
    let subject = subject.build();
    certificate.set_version(2)?;
    certificate.set_subject_name(&subject)?;
    certificate.set_issuer_name(&subject)?;
    certificate.set_pubkey(&key)?;
    certificate.set_not_before(&*Asn1Time::days_from_now(0)?)?;
    certificate.set_not_after(&*Asn1Time::days_from_now(1)?)?;
    let address = SubjectAlternativeName::new()
        .ip("127.0.0.1")
        .build(&certificate.x509v3_context(None, None))?;
    certificate.append_extension(address)?;
    certificate.sign(&key, MessageDigest::sha256())?;
    folder.write(&format!("{name}.pem"), certificate.build().to_pem()?);
    folder.write(&format!("{name}.key"), key.private_key_to_pem_pkcs8()?);
    Ok(())
}

#[test]
fn a_client_talks_only_to_a_server_that_its_authority_vouches_for() {
    let folder = Scratch::new();
    ["own", "other"].into_iter().for_each(|name| certify(&folder, name).unwrap());
    let [certificate, key] =
        ["own.pem", "own.key"].map(|name| folder.path(name).display().to_string());
    let server = Server::start(&["--tls-cert", &certificate, "--tls-key", &key]);
    let url = &server.operator.url;
    assert!(url.starts_with("https://"));
    let apps = |url: &str, authority: &str| {
        folder
            .start_with(
                &[("WEIR_TOKEN", OPERATOR), ("WEIR_CA", authority)],
                &["apps", "--url", url],
            )
            .finish()
    };
    apps(url, "other.pem").says(1, &["certificate verify failed"]);
    apps(url, "").says(1, &["certificate verify failed", "WEIR_CA"]);
    apps(url, "own.key").says(1, &["holds no certificate"]);
    apps(&url.replace("https", "http"), "").says(1, &["no answer"]);
    apps(url, "own.pem").ok();
    folder
        .run(&["serve", "--listen=127.0.0.1:0", "--tls-cert=own.pem", "--tls-key=other.key"])
        .says(1, &["other.key"]);
}
