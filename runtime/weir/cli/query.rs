//! `weir query`: prints the committed rows of a running application's store.

use std::io::{BufWriter, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use axum::http::StatusCode;
use clap::Args;

use weir_model::fields::parse_time;

use super::remote::RemoteFlags;
use crate::api::{Client, PageText, QueryText};

const PAGE_ROWS: u64 = 1000;

/// How long to retry a query while a task is moving between nodes.
const RETRY_TIMEOUT: Duration = Duration::from_secs(15);

const RETRY_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct QueryCommand {
    /// The application's name
    name: String,
    /// A table, an aggregate's step, or STEP.STORE for a processor's store
    store: String,
    /// The key to look up. The command fails if the store lacks it [default: all]
    #[arg(conflicts_with_all = ["from", "to"], allow_negative_numbers = true)]
    key: Option<String>,
    /// The first key of a range, in byte order
    #[arg(long, value_name = "KEY")]
    from: Option<String>,
    /// The last key of a range
    #[arg(long, value_name = "KEY")]
    to: Option<String>,
    /// The earliest start of a window: epoch ms or a date-time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    window_from: Option<i64>,
    /// The latest start of a window
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    window_to: Option<i64>,
    /// Print at most this many rows
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// Take keys, and print keys and values, in base64
    #[arg(long)]
    base64: bool,
    /// Has no effect: rows are always JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: RemoteFlags,
}

impl QueryCommand {
    pub fn run(self) -> Result<()> {
        let mut query = QueryText {
            key: self.key.clone(),
            from: self.from.clone(),
            to: self.to.clone(),
            window_from: self.window_from,
            window_to: self.window_to,
            base64: Some(self.base64),
            ..QueryText::default()
        };
        let client = self.remote.client()?;
        let mut out = BufWriter::new(std::io::stdout().lock());
        let limit = self.limit.unwrap_or(u64::MAX);
        let mut printed = 0;
        while printed < limit {
            query.limit = Some(PAGE_ROWS.min(limit - printed) as usize);
            let PageText { rows, next } =
                page_with_retries(&client, &self.name, &self.store, &query)?;
            for row in &rows {
                writeln!(out, "{}", serde_json::to_string(row)?)?;
            }
            out.flush()?;
            printed += rows.len() as u64;
            query.page = next;
            if query.page.is_none() {
                break;
            }
        }
        if let Some(key) = &self.key {
            ensure!(printed > 0, "store `{}` has no row for the key {key:?}", self.store);
        }
        Ok(())
    }
}

/// Fetches one page of a store. Retries while the store is unavailable, as when its task is moving.
pub fn page_with_retries(
    client: &Client,
    app: &str,
    store: &str,
    query: &QueryText,
) -> Result<PageText> {
    let began = Instant::now();
    loop {
        match client.page(app, store, query) {
            Err(refusal)
                if refusal.status == StatusCode::SERVICE_UNAVAILABLE
                    && began.elapsed() < RETRY_TIMEOUT =>
            {
                std::thread::sleep(RETRY_INTERVAL);
            }
            page => return Ok(page?),
        }
    }
}
