//! Runs an application inside this program: starts it, feeds it, queries it and stops it.
//!
//! `cargo run --example embedded -- FOLDER [BROKERS]`. Run it twice, and the totals double.

use std::time::Duration;

use weir::{Builder, Query, State};

const MANIFEST: &str = r#"
name = "sales"

[source.orders]
topic = "orders"

[step.totals]
from = "orders"
group-by = "shop"
aggregate = { orders = "count(*)", amount = "sum(amount)" }
"#;

fn main() -> Result<(), weir::Error> {
    let mut arguments = std::env::args().skip(1);
    let folder = arguments.next().unwrap_or("weir-data".into());
    let builder = Builder::from_toml(MANIFEST).data_dir(folder).topic("orders", 4);
    let app = arguments.next().into_iter().fold(builder, Builder::brokers).start()?;

    let orders = [("north", 5), ("south", 7), ("north", 30)]
        .map(|(shop, amount)| format!(r#"{{"shop":"{shop}","amount":{amount}}}"#));
    app.produce("orders", orders.map(|order| (None::<&str>, Some(order))))?;
    while app.state() != State::Running || app.status().lag != Some(0) {
        if app.state() == State::Failed {
            return app.stop();
        }
        std::thread::sleep(Duration::from_millis(20));
    }

    let mut next = Some(Query::all());
    while let Some(query) = next {
        let page = app.query("totals", &query)?;
        for row in page.rows {
            println!(
                "{} {}",
                String::from_utf8_lossy(&row.key),
                String::from_utf8_lossy(&row.value)
            );
        }
        next = page.next;
    }
    app.stop()
}
