//! A step's parts, in SQL's order.

use std::sync::Arc;

use toml::Spanned;

use super::ends::retention;
use super::guests::{check_calls, guest, signatures};
use super::pipe::{Kind, Pipe, Placement, Port};
use super::{Named, Owner, Planner, text};
use crate::expr::{self, Aggregation, GroupParts, Parts, Projection, Shape, Text};
use crate::format::Format;
use crate::sandbox::Function;
use crate::topology::clauses::{EmitClause, WindowClause, forbid};
use crate::topology::graph::Reads;
use crate::topology::manifest::{Becomes, Columns, Step};
use crate::topology::operations::*;
use crate::topology::plan::{OnError, TableRef};
use crate::topology::problem::Problem;
use crate::topology::values::Strings;
use crate::topology::windows::Hold;

/// Each record is added to every hopping window that holds it.
const MAX_FAN_OUT: i64 = 10_000;

impl Planner<'_> {
    /// Returns the step's outputs, the main one first.
    pub(super) fn step<'f>(
        &mut self,
        index: usize,
        reads: &Reads,
        functions: impl Fn(&str) -> &'f [Function],
    ) -> Result<Vec<Pipe>, Problem> {
        let document = self.document;
        let (name, step) = (&document.step.keys()[index], &document.step[index]);
        let guest = guest(document, &name.get_ref().0, step, functions)?;
        let owner = &self.owner(name, &name.get_ref().0, step.on_error.as_ref(), guest);
        let from = reads.from.iter().zip(step.from.iter());
        let from: Vec<_> =
            from.map(|(&stream, name)| self.read(stream, name)).collect::<Result<_, _>>()?;
        let Some(mut pipe) = from.into_iter().reduce(Pipe::merge) else { return Ok(Vec::new()) };
        let first_vertex = self.vertices.len();

        // Whether an update of a table may have been turned into a tombstone.
        let mut prunes = step.filter.is_some();
        if let Some((clause, with)) = step.join.as_ref().zip(reads.with) {
            prunes |= matches!(self.named[&with], Named::Global(_));
            pipe = self.join(owner, step, clause, pipe, with)?;
        }
        let mut after = Parts { key: texts(&step.key), ..Parts::default() };
        let (mut outputs, mut aggregator) = (Vec::new(), None);
        if let Some(columns) = &step.aggregate {
            pipe = self.aggregate(owner, step, columns, pipe)?;
            (prunes, aggregator) = (false, Some(pipe.ports[0].vertex));
        } else {
            after.select = step.select.as_ref().map(named_texts);
            if step.process.is_some() || step.group_by.is_some() || step.repartition {
                pipe = self.filter_and_group(owner, step, pipe, false)?;
            } else {
                after.filter = step.filter.as_ref().map(text);
            }
            if let Some(function) = &step.process {
                outputs = self.process(owner, step, function, reads, pipe)?;
                pipe = outputs.remove(0);
            } else if step.repartition && step.join.is_none() {
                let partitions = pipe.partitions;
                pipe = self.repartition(owner, "", pipe, partitions)?;
                pipe = self.add(owner, pipe, NodeKind::Merge);
            }
        }
        pipe = self.transform(owner, pipe, after, step.becomes() == Some(Becomes::Table))?;
        if self.vertices.len() == first_vertex {
            pipe = self.add(owner, pipe, NodeKind::Merge);
        }
        pipe = self.convert(owner, step, pipe, prunes)?;
        if let Some(emit) = &step.emit
            && let EmitClause::Every(limit) = *emit.get_ref()
        {
            if pipe.kind == Kind::Retracting {
                return Err(Problem::at(emit, "a rate limit would lose retractions")
                    .cure("add `as = \"table\"`, or limit a later step"));
            }
            pipe = self.limit_rate(owner, pipe, limit, aggregator)?;
        }
        outputs.insert(0, pipe);
        Ok(outputs)
    }

    /// Adds a node for `parts`, unless there are none.
    pub(super) fn transform(
        &mut self,
        owner: &Owner,
        pipe: Pipe,
        parts: Parts<'_>,
        becomes_table: bool,
    ) -> Result<Pipe, Problem> {
        let rekeys = !parts.key.is_empty();
        if !rekeys && parts.filter.is_none() && parts.select.is_none() {
            return Ok(pipe);
        }
        let (names, keys) = (
            parts.select.iter().flatten().map(|(name, _)| name.as_str()),
            parts.key.iter().map(|key| key.text),
        );
        let summary = [
            ("filter", Vec::from_iter(parts.filter.as_ref().map(|filter| filter.text))),
            ("select", names.collect()),
            ("key by", keys.collect()),
        ];
        let summary = summary
            .iter()
            .filter(|(_, items)| !items.is_empty())
            .map(|(part, items)| format!("{part} {}", items.join(", ")))
            .collect();
        let projection = Arc::new(Projection::compile(parts, &pipe.shape, &signatures(owner))?);
        let shape = projection.shape().clone();
        let nulls = match pipe.kind {
            _ if projection.key_reads_value() => Nulls::Drop,
            _ if rekeys => Nulls::Evaluate,
            Kind::Table => Nulls::Delete,
            _ if becomes_table => Nulls::Pass,
            _ => Nulls::Evaluate,
        };
        let transform =
            Transform { projection, summary, nulls, saves_key: false, keeps_source: false };
        let out = Pipe { shape, ..self.add(owner, pipe, NodeKind::Transform(transform)) };
        Ok(if rekeys { out.rekeyed() } else { out })
    }

    fn filter_and_group(
        &mut self,
        owner: &Owner,
        step: &Step,
        pipe: Pipe,
        saves_key: bool,
    ) -> Result<Pipe, Problem> {
        let parts = Parts {
            filter: step.filter.as_ref().map(text),
            key: texts(&step.group_by),
            ..Parts::default()
        };
        let added = self.vertices.len();
        let out = self.transform(owner, pipe, parts, false)?;
        if self.vertices.len() > added
            && let NodeKind::Transform(transform) = &mut self.writer(&out).kind
        {
            (transform.keeps_source, transform.saves_key) = (step.process.is_some(), saves_key);
        }
        Ok(out)
    }

    fn aggregate(
        &mut self,
        owner: &Owner,
        step: &Step,
        columns: &Columns,
        mut pipe: Pipe,
    ) -> Result<Pipe, Problem> {
        let (windows, grace) = step.window.as_ref().map(WindowClause::check).transpose()?.unzip();
        let parts = GroupParts {
            group_by: texts(&step.group_by),
            windowed: windows.is_some(),
            columns: named_texts(columns),
            having: step.having.as_ref().map(text),
            select: step.select.as_ref().map(named_texts),
        };
        let aggregation = Arc::new(Aggregation::compile(parts, &pipe.shape, &signatures(owner))?);
        let (retracts, of_table) = (pipe.kind != Kind::Stream, pipe.kind == Kind::Table);
        if retracts {
            let why = "this input has updates or retractions, which an expired result could not take back";
            forbid(&step.ttl, why, "give the table before it the `ttl`")?;
        }
        let fan_out =
            pipe.fan_out.saturating_mul(windows.map_or(1, |windows| windows.per_record()));
        if let Some(window) = step.window.as_ref().filter(|_| fan_out > MAX_FAN_OUT) {
            let message = format!(
                "one record would update {fan_out} windows here, over the limit of {MAX_FAN_OUT}"
            );
            return Err(Problem::at(window, message)
                .cure("advance by more, or give the window before `emit = \"final\"`"));
        }
        check_calls(owner, &aggregation, retracts, windows.is_some_and(|w| w.is_session()))?;
        if of_table {
            let ranks_by_time = |call: &expr::Call| {
                matches!(
                    call.aggregate,
                    expr::Aggregate::Earliest { .. } | expr::Aggregate::Latest { .. }
                )
            };
            let is_dated = windows.is_some() || aggregation.calls().iter().any(ranks_by_time);
            pipe = self
                .changes(pipe, if is_dated { Changes::AtRowTime } else { Changes::AtUpdateTime });
        }
        let restores_key =
            step.group_by.is_some() && (aggregation.reads_key() || step.late.is_some());
        pipe = self.filter_and_group(owner, step, pipe, restores_key)?;
        if step.repartition && step.join.is_none() {
            pipe.placement = Placement::Scattered;
        }
        if windows.is_some_and(|windows| !windows.by_wall_clock()) {
            self.need_times(owner, &pipe);
        }
        let partitions = pipe.partitions;
        let input = self.keyed(owner, "", pipe, partitions)?;

        let emit = match step.emit.as_ref().map(|emit| *emit.get_ref()) {
            Some(EmitClause::Results(emit)) => emit,
            _ => Emit::Changes,
        };
        let kind = match emit.mode() {
            Some(Mode::Retracting) => Kind::Retracting,
            _ if emit.updates() => Kind::Table,
            _ => Kind::Stream,
        };
        let (shape, grace) = (aggregation.shape().clone(), grace.unwrap_or(0));
        let retention = retention(&step.ttl, &None)?;
        let aggregate = Aggregate {
            aggregation,
            windows,
            grace,
            ttl: retention.ttl,
            emit,
            retracts,
            restores_key,
            of_table,
            may_skip: owner.on_error != OnError::Stop,
        };
        let out = self.add_stateful(owner, "", input.clone(), NodeKind::Aggregate(aggregate));
        let mut out = Pipe {
            kind,
            shape,
            windows,
            retention,
            fan_out: if emit == Emit::Final { 1 } else { fan_out },
            ..out
        };
        self.hold(&mut out, windows.and_then(|windows| windows.hold(grace)));
        let late = step.late.as_ref().filter(|_| windows.is_some());
        self.divert_late(owner, &out, input, late.map(|topic| &*topic.get_ref().0));
        Ok(out)
    }

    fn process(
        &mut self,
        owner: &Owner,
        step: &Step,
        function: &Spanned<String>,
        reads: &Reads,
        mut pipe: Pipe,
    ) -> Result<Vec<Pipe>, Problem> {
        let has_timers = owner.guest.as_ref().is_some_and(|guest| guest.config.has_timers);
        let has_state = has_timers || !step.stores.0.is_empty();
        let forced = step.repartition && step.join.is_none();
        if forced {
            pipe.placement = Placement::Scattered;
        }
        let (mut inputs, mut seeded) = (vec![(String::new(), pipe.into_stream())], Vec::new());
        for (store, (name, options)) in step.stores.0.iter().enumerate() {
            if let Some(topic) = &options.seed {
                inputs.push((format!("seed-{}", name.0), self.seed(owner, &topic.get_ref().0)));
                seeded.push(store);
            }
        }
        for (stream, name) in reads.tables.iter().zip(&step.tables) {
            match &self.named[stream] {
                Named::Pipe(table) if table.kind == Kind::Table && table.windows.is_none() => {
                    inputs.push((format!("table-{name}"), Pipe::clone(table)));
                }
                Named::Pipe(_) => {
                    return Err(Problem::at(name, format!("`{name}` is a stream, or has windows"))
                        .cure("name a table, or a step with `as = \"table\"`"));
                }
                Named::Global(_) => {}
            }
        }
        let mut inputs = match has_state || forced || inputs.len() > 1 {
            true => self.aligned(owner, inputs)?.into_iter(),
            false => Vec::from_iter(inputs.into_iter().map(|(_, pipe)| pipe)).into_iter(),
        };
        let Some(pipe) = inputs.next() else { return Ok(Vec::new()) };
        let seeds = inputs.by_ref().take(seeded.len()).map(|seed| seed.ports[0]).collect();
        let tables = reads.tables.iter().filter_map(|stream| match self.named[stream] {
            Named::Global(global) => Some(TableRef::Global(global)),
            Named::Pipe(_) => Some(TableRef::Node(self.stored(inputs.next()?).ports[0].vertex)),
        });
        let tables = tables.collect();

        let kind = NodeKind::Process(Process {
            function: function.get_ref().clone(),
            ttls: step.stores.0.values().map(|store| store.ttl.map(|ttl| ttl.0)).collect(),
            seeded,
            keyed_by: vec![None; step.outputs.len() + 1],
        });
        let out = if has_state {
            self.add_stateful(owner, "", pipe, kind)
        } else {
            self.add(owner, pipe, kind)
        };
        let draft = self.writer(&out);
        (draft.seeds, draft.tables, draft.outputs) = (seeds, tables, step.outputs.len() + 1);
        let shape = Shape::Opaque(step.format.unwrap_or(Format::Json));
        let out = Pipe { shape, windows: None, timed_by: Vec::new(), ..out };
        let outputs = (0..=step.outputs.len()).map(|output| {
            let port = Port { output, ..out.ports[0] };
            let trusted = [&out.trusted[..], &[port]].concat();
            let pipe = Pipe { ports: vec![port], trusted, ..out.clone() };
            if step.rekeys { pipe.rekeyed() } else { pipe }
        });
        Ok(outputs.collect())
    }

    /// Applies `as`. A table that `prunes` is stored, to know which tombstones delete anything.
    fn convert(
        &mut self,
        owner: &Owner,
        step: &Step,
        pipe: Pipe,
        prunes: bool,
    ) -> Result<Pipe, Problem> {
        let is_table = pipe.kind == Kind::Table;
        let pipe = if step.becomes() == Some(Becomes::Table) || (prunes && is_table) {
            let own = retention(&step.ttl, &step.history)?;
            let retention = Retention {
                ttl: own.ttl.or(pipe.retention.ttl),
                history: own.history.or(pipe.retention.history),
            };
            let partitions = pipe.partitions;
            let keyed = self.keyed(owner, "rows", pipe, partitions)?;
            // A stream of windows' results makes a table of each key's last one.
            let windows = keyed.windows.filter(|_| keyed.kind != Kind::Stream);
            self.store(Pipe { retention, windows, ..keyed }, !(prunes && is_table))
        } else {
            pipe
        };
        Ok(if step.becomes() == Some(Becomes::Stream) { pipe.into_stream() } else { pipe })
    }

    /// After the step's own aggregate, it goes by that one's clock: the held one would stand still
    /// for as long as a window is open.
    fn limit_rate(
        &mut self,
        owner: &Owner,
        pipe: Pipe,
        limit: i64,
        aggregator: Option<usize>,
    ) -> Result<Pipe, Problem> {
        self.need_times(owner, &pipe);
        let partitions = pipe.partitions;
        let keyed = self.keyed(owner, "limit", pipe, partitions)?;
        let mut out = self.add_stateful(owner, "limit", keyed, NodeKind::RateLimit(limit));
        self.hold(&mut out, Some(Hold::lagging(limit)));
        let is_local = |&vertex: &usize| {
            self.vertices[vertex..].iter().all(|v| matches!(v, super::Vertex::Node(_)))
        };
        if let Some(aggregator) = aggregator.filter(is_local) {
            let aggregator = self.draft(aggregator);
            let (clock, hold) = (aggregator.clock.clone(), aggregator.hold);
            let draft = self.writer(&out);
            draft.clock = clock;
            draft.hold = hold.map(|hold| Hold { lag: hold.lag + limit, ..hold }).or(draft.hold);
        }
        Ok(out)
    }
}

fn texts(list: &Option<Strings>) -> Vec<Text<'_>> {
    list.iter().flat_map(Strings::iter).map(text).collect()
}

fn named_texts(columns: &Columns) -> Vec<(String, Text<'_>)> {
    columns.get_ref().iter().map(|(name, expression)| (name.clone(), text(expression))).collect()
}
