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

use super::app::AppFlags;
use super::deploy::{WaitFlags, upload};
use super::serve::{RunningServer, ServeCommand};
use super::tail::Tail;
use super::usage::partition_count_parser;
use super::{project, terminal};
use crate::project::{FileStamps, Project};

/// How often to check the project's files for changes.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// How long to wait for a new version to run. Files are not watched meanwhile, so a save may go unseen.
const RELOAD_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Args)]
pub struct DevCommand {
    #[command(flatten)]
    app: AppFlags,
    /// Partitions of each source's topic, if it has to be created
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = partition_count_parser())]
    partitions: u32,
    #[command(flatten)]
    serve: ServeCommand,
}

/// Watches a project's files, and rebuilds and reloads the application when they change.
struct ProjectWatcher {
    app: AppFlags,
    registry: SchemaRegistry,
    /// What each component was last built from, by the component's path.
    built: HashMap<String, BuildInputs>,
    /// The files as they were when the last rebuild began.
    seen: WatchedFiles,
}

#[derive(PartialEq)]
struct BuildInputs {
    recipe: Recipe,
    files: FileStamps,
}

/// The stamps of every file whose change causes a reload.
#[derive(Clone, Default, PartialEq)]
struct WatchedFiles {
    /// The manifest, its schemas, and the components that Weir does not build.
    direct: FileStamps,
    /// The inputs of each component that Weir builds, by the component's path.
    inputs: HashMap<String, FileStamps>,
}

impl DevCommand {
    pub fn run(self) -> Result<()> {
        let Self { app, partitions, serve } = self;
        // An application that cannot be found is an error before the server opens anything.
        Definition::read(&app.app)?;
        let opened = serve.open()?;
        let registry = opened.registry.clone();
        let mut watcher =
            ProjectWatcher { app, registry, built: HashMap::new(), seen: WatchedFiles::default() };
        watcher.seen = watcher.read_stamps();
        let tail = Tail::start(opened.node.log.clone())?;
        // The outputs are followed before the server starts, because the version that an earlier run deployed
        // starts writing at once.
        let mut prepared = watcher.prepare(&opened.node, &tail, partitions);
        let server = opened.start()?;
        loop {
            let reloaded = prepared.and_then(|produce_hint| {
                watcher.reload(&server)?;
                Ok(produce_hint)
            });
            match reloaded {
                Ok(produce_hint) => terminal::print_message(format_args!(
                    "watching for changes; feed it with {produce_hint}"
                )),
                Err(error) => {
                    terminal::print_error(format_args!("{error:#}"));
                    terminal::print_message("watching for changes; what ran before goes on");
                }
            }
            let Some(changed) = watcher.wait_for_change(&server) else { break };
            watcher.seen = changed;
            prepared = watcher.prepare(server.node(), &tail, partitions);
        }
        drop(tail);
        server.stop();
        Ok(())
    }
}

impl ProjectWatcher {
    fn read_stamps(&self) -> WatchedFiles {
        let mut direct =
            vec![self.app.app.clone(), self.app.app.join("app.toml"), self.app.app.join("app.sql")];
        // The manifest is read without the schema registry, which should not be asked on every poll.
        let Ok((manifest, project)) = project::open(&self.app.app, &SchemaRegistry::default())
        else {
            return WatchedFiles { direct: FileStamps::of(direct), ..WatchedFiles::default() };
        };
        let prebuilt = manifest.components().filter(|file| !project.recipes.contains_key(*file));
        direct.extend(
            prebuilt
                .chain(manifest.files.keys().map(String::as_str))
                .map(|file| -> PathBuf { project.path(file) }),
        );
        let inputs =
            project.recipes.keys().map(|component| (component.clone(), project.inputs(component)));
        WatchedFiles { direct: FileStamps::of(direct), inputs: inputs.collect() }
    }

    /// Waits until the files have changed and then stayed the same for one poll, since one save can be many
    /// writes. Returns `None` if the server is asked to stop first.
    fn wait_for_change(&self, server: &RunningServer) -> Option<WatchedFiles> {
        let mut last = self.seen.clone();
        while !server.is_stopped_within(POLL_INTERVAL) {
            let current = self.read_stamps();
            if current != self.seen && current == last {
                return Some(current);
            }
            last = current;
        }
        None
    }

    /// Builds the components that have changed, creates the source topics, and follows the output topics.
    /// Returns the command that the user can run to feed the sources.
    fn prepare(&mut self, node: &Node, tail: &Tail, partitions: u32) -> Result<String> {
        let (manifest, project) = project::open(&self.app.app, &self.registry)?;
        manifest.check_recipes()?;
        self.build(&project)?;
        // The compiler uses the server's cache, so that nothing is compiled twice.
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
            let mut inputs =
                BuildInputs { recipe: recipe.clone(), files: project.inputs(component) };
            if self.built.get(component) != Some(&inputs) || !project.path(component).exists() {
                let built = project::build(project, component);
                // The user's own build program may write any file, which must not trigger another build.
                if let Recipe::Run(..) = recipe {
                    inputs.files = project.inputs(component);
                    self.seen.inputs.insert(component.clone(), inputs.files.clone());
                }
                terminal::print_message(built?);
                self.built.insert(component.clone(), inputs);
            }
        }
        Ok(())
    }

    fn reload(&self, server: &RunningServer) -> Result<()> {
        let client = server.client();
        let (name, version) = upload(&client, &self.app, false, [])?;
        let state = WaitFlags::with_timeout(RELOAD_TIMEOUT).wait(&client, &name, version)?;
        if let Some(state) = state {
            terminal::print_message(format_args!("{name} version {version} is {state}"));
        }
        Ok(())
    }
}
