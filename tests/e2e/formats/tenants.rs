//! A server's tenants share the operator's registry, and each keeps to its own subjects.

use serde_json::json;

use super::{registry, schema};
use crate::kafka::rig::unique;
use crate::local::folder::column;
use crate::support::Server;

#[test]
fn a_tenant_uses_the_subjects_of_its_own_topics_and_no_others() {
    let server = Server::start(&["--schema-registry", registry()]);
    let [red, blue] = ["red", "blue"].map(unique);
    let [owner, stranger] = [&red, &blue].map(|name| server.tenant(name, ""));
    let deploy = |user: &crate::support::User, tenant: &str, source: &str, sink: &str| {
        let manifest = format!(
            "name = 'copy'\n[source.in]\ntopic = '{tenant}-in'\n{source}\n\
             [sink.out]\nfrom = 'in'\ntopic = '{tenant}-out'\n{sink}"
        );
        user.scratch.write("copy.toml", manifest);
        user.weir("deploy copy.toml")
    };
    let own = format!("format = 'avro'\nschema.file = '{}'", schema("address.avsc"));
    owner.produce(&format!("{red}-in"), &[json!({"key": "k", "value": {"city": "Osaka"}})]);
    deploy(&owner, &red, "", &own).ok();
    // The command has no registry of its own, and asks the server for the schema.
    assert_eq!(column(&owner.first(1, &format!("{red}-out")), "/value/city"), json!(["Osaka"]));

    let subject = format!("{red}-out-value");
    let path = format!("/v1/schemas?subject={subject}");
    assert!(owner.get(&path)["text"].as_str().unwrap().contains("city"));
    assert_eq!(stranger.call("GET", &path, "").0, 403);
    stranger.produce(&format!("{blue}-in"), &[]);
    let theirs = format!("schema.subject = '{subject}'");
    deploy(&stranger, &blue, &format!("format = 'avro'\n{theirs}"), "").says(1, &[&subject]);
    deploy(&stranger, &blue, "", &format!("{own}\n{theirs}")).says(1, &[&subject]);
    deploy(&stranger, &blue, "", &format!("{own}\nsubject-naming = 'record'"))
        .says(1, &["shop.Address"]);
    let address = format!("format = 'avro'\nregistry = '{}'", registry());
    assert!(!deploy(&stranger, &blue, &address, "").status.success());
}
