//! Files and connections are private by default.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::hosting::certify;
use crate::support::{OPERATOR, Scratch, repo};

fn assert_private(path: &Path) {
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    fs::read_dir(path)
        .into_iter()
        .flatten()
        .for_each(|entry| assert_private(&entry.unwrap().path()));
}

fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
fn a_data_folder_is_its_users_alone() {
    let (scratch, app) = (Scratch::new(), repo("plugins/word-count"));
    let folder = scratch.path("weir-data");
    scratch
        .start_after("umask 022", &["produce", "lines", &format!("{app}/sample.txt")])
        .finish()
        .ok();
    scratch.start_after("umask 022", &["run", &app, "--until-end"]).finish().ok();
    assert_private(&folder);
    chmod(&folder, 0o755);
    scratch.run(&["topic", "list"]).ok();
    assert_private(&folder);
    chmod(&folder, 0o777);
    scratch.run(&["topic", "list"]).says(1, &["other users can write", "chmod 700"]);
}

#[test]
fn machine_code_is_not_loaded_from_a_folder_that_others_can_write() {
    let scratch = Scratch::new();
    let check = || {
        scratch
            .start_with(&[("WEIR_CACHE_DIR", "cache")], &["check", &repo("plugins/word-count")])
            .finish()
    };
    check().ok();
    for folder in ["cache", "cache/components"].map(|name| scratch.path(name)) {
        chmod(&folder, 0o777);
        check().says(2, &["other users can write"]);
        chmod(&folder, 0o700);
    }
    check().ok();
}

#[test]
fn off_loopback_a_node_needs_tls_or_the_word_that_a_proxy_has_it() {
    let scratch = Scratch::new();
    scratch.write(
        "app.toml",
        "name = 'app'\nsource.in.topic = 'in'\nsink.out = { from = 'in', topic = 'out' }",
    );
    scratch.run(&["topic", "create", "in"]).ok();
    certify(&scratch, "own").unwrap();
    let variables = [("WEIR_ADMIN_TOKEN", OPERATOR), ("WEIR_CA", "own.pem")];
    let start = |line: String| scratch.start_with(&variables, &Vec::from_iter(line.split(' ')));
    for command in ["run --until-end", "serve"] {
        for exposed in ["--listen=0.0.0.0:0", "--listen=0 --advertise=http://weir.example:7700"] {
            start(format!("{command} {exposed}"))
                .finish()
                .says(2, &["in plain http", "--tls-proxy"]);
        }
    }
    start("run --until-end --listen=0 --advertise=http://weir.example:7700 --tls-proxy".into())
        .finish()
        .ok();

    let mut node = start("run --listen=0 --tls-cert=own.pem --tls-key=own.key".into());
    let url = crate::support::Api::of(&mut node, "app").url;
    assert!(url.starts_with("https://"), "{url}");
    start(format!("status app --url={url}")).finish().ok();
}

#[test]
fn a_command_sends_no_token_to_another_machine_in_plain_http() {
    let scratch = Scratch::new();
    let asked = scratch
        .start_with(&[("WEIR_TOKEN", OPERATOR)], &["apps", "--url=http://0.0.0.0:0"])
        .finish();
    asked.says(2, &["in plain http", "--tls-proxy"]);
}
