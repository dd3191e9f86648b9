//! `weir dev`: a server for one application, which is built and reloaded whenever it is saved.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;

use weir_engine::node::{Application, Definition, Node, create_declared_topics};
use weir_log::{TopicPurpose, describe_or_create};
use weir_model::codec::SchemaRegistry;
use weir_plan::Recipe;
use weir_sandbox::{Compiler, Sandbox};

use super::check::App;
use super::deploy::{Waiting, upload};
use super::serve::{Serve, Serving};
use super::tail::Tail;
use super::{project, terminal};
use crate::project::{Project, Snapshot};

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
    registry: SchemaRegistry,
    /// For each component that was built, what its recipe and its inputs were.
    built: HashMap<String, (Recipe, Snapshot)>,
    seen: Files,
}

/// All that a round depends on.
#[derive(Clone, Default, PartialEq)]
struct Files {
    /// The manifest, its schemas, and the components that others build.
    plain: Snapshot,
    /// Of each component that is built here.
    inputs: HashMap<String, Snapshot>,
}

impl Dev {
    pub fn run(self) -> Result<()> {
        let Self { app, partitions, serve } = self;
        Definition::read(&app.app)?;
        let opened = serve.open()?;
        let registry = opened.registry.clone();
        let mut watch = Watch { app, registry, built: HashMap::new(), seen: Files::default() };
        watch.seen = watch.look();
        let tail = Tail::start(opened.node.log.clone())?;
        // Before the server starts, since the version of an earlier run goes on writing at once.
        let mut ready = watch.prepare(&opened.node, &tail, partitions);
        let serving = opened.start()?;
        loop {
            match ready.and_then(|feeding| watch.reload(&serving).map(|()| feeding)) {
                Ok(feeding) => {
                    terminal::say(format_args!("watching for changes; feed it with {feeding}"))
                }
                Err(error) => {
                    terminal::fail(format_args!("{error:#}"));
                    terminal::say("watching for changes; what ran before goes on");
                }
            }
            let Some(changed) = watch.wait(&serving) else { break };
            watch.seen = changed;
            ready = watch.prepare(serving.node(), &tail, partitions);
        }
        drop(tail);
        serving.stop();
        Ok(())
    }
}

impl Watch {
    fn look(&self) -> Files {
        let mut plain =
            vec![self.app.app.clone(), self.app.app.join("app.toml"), self.app.app.join("app.sql")];
        // With no registry, which is not to be asked so often.
        let Ok((manifest, project)) = project::open(&self.app.app, &SchemaRegistry::default())
        else {
            return Files { plain: Snapshot::of(plain), ..Files::default() };
        };
        let foreign = manifest.components().filter(|file| !project.recipes.contains_key(*file));
        plain.extend(
            foreign
                .chain(manifest.files.keys().map(String::as_str))
                .map(|file| -> PathBuf { project.path(file) }),
        );
        let inputs =
            project.recipes.keys().map(|component| (component.clone(), project.inputs(component)));
        Files { plain: Snapshot::of(plain), inputs: inputs.collect() }
    }

    /// Until the files have changed and then rested, as one save can be many writes. None if the
    /// server is asked to stop first.
    fn wait(&self, serving: &Serving) -> Option<Files> {
        let mut last = self.seen.clone();
        while !serving.is_stopped_within(LOOK_EVERY) {
            let now = self.look();
            if now != self.seen && now == last {
                return Some(now);
            }
            last = now;
        }
        None
    }

    /// Builds what has changed, and readies the topics. Returns how to feed them.
    fn prepare(&mut self, node: &Node, tail: &Tail, partitions: u32) -> Result<String> {
        let (manifest, project) = project::open(&self.app.app, &self.registry)?;
        manifest.check_recipes()?;
        self.build(&project)?;
        // With the server's own cache, so that nothing is compiled twice.
        let compiler = Compiler {
            program: Some(super::serve::own_program()?),
            cache: node.data.component_cache(),
        };
        let Application { manifest, plan, .. } = Application::load(
            &Definition::read(&self.app.app)?,
            self.app.name.as_deref(),
            &Sandbox::new(compiler)?,
            &self.registry,
        )?;
        create_declared_topics(&*node.log, &manifest, &Default::default())?;
        let sources = Vec::from_iter(manifest.read_topics().map(|(topic, _)| topic));
        for topic in &sources {
            describe_or_create(&*node.log, topic, partitions, TopicPurpose::Records)?;
        }
        tail.follow(plan.written_topics().into_values(), &self.registry)?;
        Ok(match sources[..] {
            [only] => format!("`weir produce {only} FILE`"),
            _ => format!("`weir produce TOPIC FILE`, for {}", sources.join(" or ")),
        })
    }

    fn build(&mut self, project: &Project) -> Result<()> {
        for (component, recipe) in &project.recipes {
            let mut from = (recipe.clone(), project.inputs(component));
            if self.built.get(component) != Some(&from) || !project.path(component).exists() {
                let built = project::build(project, component);
                // Such a program may write anything, and must not set itself off again.
                if let Recipe::Run(..) = recipe {
                    from.1 = project.inputs(component);
                    self.seen.inputs.insert(component.clone(), from.1.clone());
                }
                terminal::say(built?);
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
