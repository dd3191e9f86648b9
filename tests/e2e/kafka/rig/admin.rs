//! What an operator does to groups, quotas and ACLs, on the brokers that this thread uses.

use serde_json::{Value, json};

use super::{Topic, broker};
use crate::support::wait_for;

/// Sends one of the requests of `AdminRequests.java`. Asks again while a group has members.
#[track_caller]
pub(super) fn request(mut request: Value) -> Value {
    request["brokers"] = json!(broker().direct);
    wait_for(&format!("the group of {request} to be empty"), || {
        let answer = broker().process.lock().unwrap().ask(&request);
        let mut answer = answer.expect("the broker has ended");
        match answer["error"].as_str() {
            None => Some(answer["result"].take()),
            Some(error) if error.contains("GroupNotEmpty") => None,
            Some(error) => panic!("{request} failed: {error}"),
        }
    })
}

/// The names of all groups, with or without members.
pub fn groups() -> Vec<String> {
    serde_json::from_value(request(json!({"request": "list-groups"}))).unwrap()
}

/// Deletes a group with its offsets, as expiry does. Waits until it has no members.
#[track_caller]
pub fn delete_group(name: &str) {
    request(json!({"request": "delete-group", "group": name}));
}

/// Deletes a group's offsets in one topic. It may have members, if none subscribes to the topic.
#[track_caller]
pub fn delete_offsets(group: &str, topic: &Topic) {
    request(json!({"request": "delete-offsets", "group": group, "topic": topic.name}));
}

/// Limits what the clients with this `client.id` send to each broker. `None` lifts the limit.
#[track_caller]
pub fn set_produce_quota(client_id: &str, bytes_per_second: Option<u32>) {
    request(json!({"request": "set-produce-quota", "client": client_id, "rate": bytes_per_second}));
}

/// What an ACL applies to.
#[derive(Clone, Copy)]
pub enum Resource {
    Topic,
    Group,
    TransactionalId,
}

/// Allows the SASL user these operations, such as `DescribeConfigs` or `All`, on each resource
/// whose name begins with `prefix`. The broker must have an authorizer.
#[track_caller]
pub fn allow(operations: &[&str], resource: Resource, prefix: &str) {
    let resource = match resource {
        Resource::Topic => "topic",
        Resource::Group => "group",
        Resource::TransactionalId => "transactional_id",
    };
    request(json!({
        "request": "allow",
        "user": broker().user,
        "operations": operations,
        "resource": resource,
        "prefix": prefix,
    }));
}

#[test]
fn offsets_and_groups_are_deleted() {
    use super::{delete_group, delete_offsets, groups, unique};

    let group = unique("group");
    let [kept, expired] = ["kept", "expired"].map(|name| Topic { name: unique(name) });
    for topic in [&kept, &expired] {
        topic.create(1, &[]);
        topic.commit(&group, &[7]);
    }
    delete_offsets(&group, &expired);
    assert_eq!([kept.committed(&group), expired.committed(&group)], [[7], [0]]);
    assert!(groups().contains(&group));

    delete_group(&group);
    assert_eq!(kept.committed(&group), [0]);
    assert!(!groups().contains(&group));
}
