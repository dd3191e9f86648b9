//! Applications that are written in SQL, and `weir sql`.

mod clicks;
mod deploying;
mod differential;
mod random;
mod shell;
mod warnings;

use serde_json::{Value, json};

use crate::support::{Finished, Server, User};

/// For the tenant `red`.
const SALES: &str = "
CREATE STREAM sales (shop VARCHAR KEY, cents INT) WITH (KAFKA_TOPIC = 'red-sales', PARTITIONS = 2);
CREATE TABLE totals WITH (KAFKA_TOPIC = 'red-totals') AS
    SELECT shop, SUM(cents) AS total FROM sales GROUP BY shop;";

fn sale(shop: &str, cents: i64, timestamp: i64) -> Value {
    json!({"key": shop, "value": {"cents": cents}, "timestamp": timestamp})
}

/// As the application `app`.
#[track_caller]
fn deploy(user: &User, text: &str) -> Finished {
    user.scratch.write("app.sql", format!("SET 'name' = 'app';{text}"));
    user.weir("deploy app.sql")
}

/// A server on which `red` runs [`SALES`], which has summed three sales.
fn with_sales() -> (Server, User) {
    let server = Server::start(&[]);
    let user = server.tenant("red", "");
    deploy(&user, SALES).ok();
    user.produce(
        "red-sales",
        &[sale("north", 5, 1000), sale("south", 7, 2000), sale("north", 1, 61_000)],
    );
    user.settle("app");
    (server, user)
}

#[track_caller]
fn sql(user: &User, text: &str) -> Finished {
    user.start(&["sql", "--json", "-e", text]).finish()
}

#[track_caller]
fn rows(user: &User, text: &str) -> Value {
    sql(user, text).ok().records().into()
}
