//! Local state or a broker's log that is damaged, and a disk that has no room.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use super::rig::{App, Counters, Message, OwnBroker, opened, stop};

/// With every key counted once in the folder `node`.
fn counted() -> Counters {
    let counters = Counters::new(1);
    counters.add_to_all();
    counters.app.run_to_end("node", &[]).ok();
    counters
}

/// Overwrites in place the first half of each file of state with this in its name. That leaves a
/// table's index whole, so that the damage is met only when a key is read.
fn garble(app: &App, name: &str) {
    let all = fs::read_dir(app.scratch.path("node/state")).unwrap().map(Result::unwrap);
    let chosen = Vec::from_iter(all.filter(|it| it.file_name().to_str().unwrap().contains(name)));
    assert!(!chosen.is_empty(), "there is no {name}");
    for entry in chosen {
        let noise = vec![0xa5; entry.metadata().unwrap().len() as usize / 2];
        File::options().write(true).open(entry.path()).unwrap().write_all_at(&noise, 0).unwrap();
    }
}

#[test]
fn state_damaged_while_stopped_is_rebuilt() {
    let counters = counted();
    for name in ["CURRENT", "MANIFEST", ".sst"] {
        garble(&counters.app, name);
        counters.add_to_all();
        counters.app.run_to_end("node", &[]).says(0, &["damaged"]);
    }
    counters.assert_exact(4);
}

#[test]
fn state_damaged_under_a_running_node_is_rebuilt() {
    let counters = counted();
    let mut node = counters.app.start("node", &[]);
    node.wait_for_log("its task to open", |log| !opened(log).is_empty());
    garble(&counters.app, ".sst");
    counters.add_to_all();
    node.wait_to_say("damaged");
    counters.app.wait_for_input();
    stop(node);
    counters.assert_exact(2);
}

#[test]
fn a_full_disk_stops_the_node_and_loses_nothing() {
    let counters = counted();
    let app = &counters.app;
    // Once as it processes, and once as it restores.
    for folder in ["node", "empty"] {
        counters.add_to_all();
        let mut arguments = App::arguments(folder, &["--until-end", "--memory=8MiB"]);
        // The limit is the log's too.
        arguments.retain(|&argument| argument != "--log=debug");
        let node = app.scratch.start_after("trap '' XFSZ; ulimit -f 128", &arguments);
        node.finish().says(1, &[&format!("{folder}/state")]);
        app.run_to_end(folder, &[]).ok();
    }
    counters.assert_exact(3);
}

#[test]
fn a_record_that_a_brokers_disk_has_changed_is_not_believed() {
    let broker = OwnBroker::with(&[]);
    let copy =
        "on-error = 'skip'\nsource.in.topic = '@in'\nsink.out = { from = 'in', topic = '@out' }";
    let app = App::declared(1, &[], copy);
    app.input.send([Message::new(r#"{"amount":100}"#)]);
    let segment = broker.first_segment(&app.input.name);
    let at = fs::read(&segment).unwrap().windows(4).position(|bytes| bytes == b":100").unwrap();
    File::options().write(true).open(segment).unwrap().write_at(b":9", at as u64).unwrap();
    app.run_to_end("node", &[]).says(1, &["CRC"]);
    assert_eq!(app.output.read().len(), 0);
}
