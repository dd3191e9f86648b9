//! `weir dev`: a server for one application, which is built and reloaded whenever it is saved.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;

use super::check::App;
use super::deploy::{Waiting, upload};
use super::serve::{Serve, Serving};
use super::tail::Tail;
use super::{project, terminal};
use crate::log::Purpose;
use crate::node::{Application, Node, describe_or_create};
use crate::project::{Project, Snapshot};
use crate::sandbox::{Compiler, Sandbox};

const LOOK_EVERY: Duration = Duration::from_millis(200);

/// How long a save may go unseen while the last version is starting.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Args)]
pub struct Dev {
    #[command(flatten)]
    app: App,
    /// Partitions of each source's topic, if it has to be created
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = super::partition_count())]
    partitions: u32,
    #[command(flatten)]
    serve: Serve,
}

/// A project's files, as they stood when each was last acted on.
struct Watch {
    app: App,
    /// For each component that was built, what its recipe and its inputs were.
    built: HashMap<String, (crate::topology::Recipe, Snapshot)>,
}

/// All that a round depends on: the manifest with the components that others build, and then the
/// inputs of each that is built here.
type Files = Vec<Snapshot>;

impl Dev {
    pub fn run(self) -> Result<()> {
        let Self { app, partitions, serve } = self;
        Application::read(&app.app)?;
        let mut watch = Watch { app, built: HashMap::new() };
        let (mut seen, opened) = (watch.look(), serve.open()?);
        let tail = Tail::start(opened.node.log.clone())?;
        // Before the server starts, since the version of an earlier run goes on writing at once.
        let mut ready = watch.prepare(&opened.node, &tail, partitions);
        let serving = opened.start()?;
        loop {
            match ready.and_then(|sources| watch.reload(&serving).map(|()| sources)) {
                Ok(sources) => terminal::say(format_args!(
                    "watching for changes; feed it with `weir produce {sources} FILE`"
                )),
                Err(error) => {
                    terminal::fail(format_args!("{error:#}"));
                    terminal::say("watching for changes; what ran before goes on");
                }
            }
            let Some(changed) = watch.wait(&seen, &serving) else { break };
            (seen, ready) = (changed, watch.prepare(serving.node(), &tail, partitions));
        }
        drop(tail);
        serving.stop();
        Ok(())
    }
}

impl Watch {
    fn look(&self) -> Files {
        let mut plain = vec![self.app.app.clone(), self.app.app.join("app.toml")];
        let Ok((manifest, project)) = project::open(&self.app.app) else {
            return vec![Snapshot::of(plain)];
        };
        let foreign = manifest.components().filter(|file| !project.recipes.contains_key(*file));
        plain.extend(foreign.map(|file| -> PathBuf { project.path(file) }));
        let inputs = project.recipes.keys().map(|component| project.inputs(component));
        inputs.chain([Snapshot::of(plain)]).collect()
    }

    /// Until the files have changed and then rested, as one save can be many writes. None if the
    /// server is asked to stop first.
    fn wait(&self, seen: &Files, serving: &Serving) -> Option<Files> {
        let mut last = seen.clone();
        while !serving.is_stopped_within(LOOK_EVERY) {
            let now = self.look();
            if now != *seen && now == last {
                return Some(now);
            }
            last = now;
        }
        None
    }

    /// Builds what has changed, and readies the topics. Returns the names of those that are read.
    fn prepare(&mut self, node: &Node, tail: &Tail, partitions: u32) -> Result<String> {
        self.build(&project::open(&self.app.app)?.1)?;
        // With the server's own cache, so that nothing is compiled twice.
        let compiler =
            Compiler { program: Some(super::serve::own_program()?), cache: node.data.components() };
        let Application { manifest, plan, .. } =
            Application::load(&self.app.app, self.app.name.as_deref(), &Sandbox::new(compiler)?)?;
        let sources = Vec::from_iter(manifest.read_topics().map(|(topic, _)| topic));
        for topic in &sources {
            describe_or_create(&*node.log, topic, partitions, Purpose::Records)?;
        }
        tail.follow(plan.written_topics())?;
        Ok(sources.join("|"))
    }

    fn build(&mut self, project: &Project) -> Result<()> {
        for (component, recipe) in &project.recipes {
            let from = (recipe.clone(), project.inputs(component));
            if self.built.get(component) != Some(&from) || !project.path(component).exists() {
                terminal::say(project::build(project, component)?);
                self.built.insert(component.clone(), from);
            }
        }
        Ok(())
    }

    fn reload(&self, serving: &Serving) -> Result<()> {
        let client = serving.client();
        let (name, version) = upload(&client, &self.app, false, [])?;
        let state = Waiting::up_to(PATIENCE).wait(&client, &name, version)?;
        state.inspect(|state| terminal::say(format_args!("{name} version {version} is {state}")));
        Ok(())
    }
}
