//! `weir query`.

use std::io::{BufWriter, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use axum::http::StatusCode;
use clap::Args;

use weir_model::fields::parse_time;

use super::remote::Remote;
use crate::api::{Client, PageText, QueryText};

const PAGE_ROWS: u64 = 1000;

/// How long to go on asking while a task is moving.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Args)]
pub struct Query {
    /// The application's name
    name: String,
    /// A table, an aggregate's step, or STEP.STORE for a processor's store
    store: String,
    /// One key. It is an error if the store lacks it [default: all]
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
    /// Changes nothing: rows are always JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Query {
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
        let (client, mut out) = (self.remote.client()?, BufWriter::new(std::io::stdout().lock()));
        let (limit, mut printed) = (self.limit.unwrap_or(u64::MAX), 0);
        while printed < limit {
            query.limit = Some(PAGE_ROWS.min(limit - printed) as usize);
            let PageText { rows, next } = patient_page(&client, &self.name, &self.store, &query)?;
            rows.iter().try_for_each(|row| {
                anyhow::Ok(writeln!(out, "{}", serde_json::to_string(row)?)?)
            })?;
            out.flush()?;
            (printed, query.page) = (printed + rows.len() as u64, next);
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

/// Goes on asking while a task is moving.
pub fn patient_page(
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
                    && began.elapsed() < PATIENCE =>
            {
                std::thread::sleep(Duration::from_millis(200));
            }
            page => return Ok(page?),
        }
    }
}
