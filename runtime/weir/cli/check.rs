//! `weir check`: validates an application, and prints its plan.

use std::io::Write;

use anyhow::Result;
use clap::Args;

use weir_engine::node::Application;
use weir_plan::Plan;

use super::app::AppFlags;
use super::formats::SchemaRegistryFlags;
use crate::api::hosted::apps::PlanReport;

#[derive(Args)]
pub struct CheckCommand {
    #[command(flatten)]
    app: AppFlags,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
    /// Print the manifest that SQL compiles to, in place of the plan
    #[arg(long, conflicts_with = "json")]
    manifest: bool,
    #[command(flatten)]
    schemas: SchemaRegistryFlags,
}

impl CheckCommand {
    pub fn run(self) -> Result<()> {
        let mut application = self.app.load(&self.schemas.registry()?)?;
        if self.manifest {
            return Ok(write!(std::io::stdout(), "{}", application.manifest.toml)?);
        }
        // The plan is shown as it is on a first run.
        let Application { plan, manifest, components, .. } = &mut application;
        plan.share_topics(&mut manifest.app_version, |_| true);
        let plan = Plan::new(manifest, |file| components[file].functions(), |_| 1)?;
        print_plan(&PlanReport::of(&plan), self.json)
    }
}

pub fn print_plan(plan: &PlanReport, json: bool) -> Result<()> {
    let mut out = std::io::stdout();
    if json {
        writeln!(out, "{}", plan.graph)?;
    } else {
        write!(out, "{}", plan.text)?;
    }
    Ok(())
}
