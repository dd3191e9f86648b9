//! A step's parts, in SQL's order.

use std::sync::Arc;

use weir_model::diagnostic::Diagnostic;
use weir_model::expr::{Parts, Projection, Text};
use weir_model::guest::Function;

use super::ends::retention;
use super::guests::{guest, signatures};
use super::pipe::{Kind, Pipe};
use super::{Named, Owner, Planner, Vertex, text};
use crate::manifest::clauses::EmitClause;
use crate::manifest::document::{Becomes, Columns, Step};
use crate::manifest::graph::Reads;
use crate::topology::operators::{Nulls, OperatorKind, Retention, Transform};
use crate::topology::windows::WatermarkHold;
use crate::values::Strings;

impl Planner<'_> {
    /// Returns the step's outputs, the main one first.
    pub(super) fn step<'f>(
        &mut self,
        index: usize,
        reads: &Reads,
        functions: impl Fn(&str) -> &'f [Function],
    ) -> Result<Vec<Pipe>, Diagnostic> {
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
            after.select =
                step.select.as_ref().filter(|_| step.selects_exploded()).map(named_texts);
            (prunes, aggregator) = (false, Some(pipe.ports[0].vertex));
            self.results.insert(owner.name.clone(), pipe.ports[0].vertex);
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
                pipe = self.add(owner, pipe, OperatorKind::Merge);
            }
        }
        let becomes_table = step.becomes() == Some(Becomes::Table);
        pipe = match &step.explode {
            Some(arrays) => self.explode(owner, pipe, arrays, after, becomes_table)?,
            None => self.transform(owner, pipe, after, becomes_table)?,
        };
        if self.vertices.len() == first_vertex {
            pipe = self.add(owner, pipe, OperatorKind::Merge);
        }
        pipe = self.convert(owner, step, pipe, prunes)?;
        if let Some(emit) = &step.emit
            && let EmitClause::Every(limit) = *emit.get_ref()
        {
            if pipe.kind == Kind::Retracting {
                return Err(Diagnostic::at(emit, "a rate limit would lose retractions")
                    .with_help("add `as = \"table\"`, or limit a later step"));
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
    ) -> Result<Pipe, Diagnostic> {
        let rekeys = !parts.key.is_empty();
        if !rekeys && parts.filter.is_none() && parts.select.is_none() && parts.time.is_none() {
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
            ("time", Vec::from_iter(parts.time.as_ref().map(|time| time.text))),
        ];
        let summary = summary
            .iter()
            .filter(|(_, items)| !items.is_empty())
            .map(|(part, items)| format!("{part} {}", items.join(", ")))
            .collect();
        let identity = parts.identity(&signatures(owner))?;
        let projection = Arc::new(Projection::compile(parts, &pipe.shape, &signatures(owner))?);
        let shape = projection.shape().clone();
        let nulls = match pipe.kind {
            _ if projection.key_reads_value() => Nulls::Drop,
            _ if rekeys => Nulls::Evaluate,
            Kind::Table => Nulls::Delete,
            _ if becomes_table => Nulls::Pass,
            _ => Nulls::Evaluate,
        };
        let transform = Transform {
            projection,
            summary,
            identity,
            nulls,
            saves_key: false,
            keeps_source: false,
        };
        let out = Pipe { shape, ..self.add(owner, pipe, OperatorKind::Transform(transform)) };
        Ok(if rekeys { out.rekeyed() } else { out })
    }

    pub(super) fn filter_and_group(
        &mut self,
        owner: &Owner,
        step: &Step,
        pipe: Pipe,
        saves_key: bool,
    ) -> Result<Pipe, Diagnostic> {
        let parts = Parts {
            filter: step.filter.as_ref().map(text),
            key: texts(&step.group_by),
            key_needs_all: step.group_nulls.as_ref().is_some_and(|it| !it.get_ref()),
            ..Parts::default()
        };
        let added = self.vertices.len();
        let out = self.transform(owner, pipe, parts, false)?;
        if self.vertices.len() > added
            && let OperatorKind::Transform(transform) = &mut self.writer(&out).kind
        {
            (transform.keeps_source, transform.saves_key) = (step.process.is_some(), saves_key);
        }
        Ok(out)
    }

    /// Applies `as`. A table that `prunes` is stored, to know which tombstones delete anything.
    fn convert(
        &mut self,
        owner: &Owner,
        step: &Step,
        pipe: Pipe,
        prunes: bool,
    ) -> Result<Pipe, Diagnostic> {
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
            let table = self.store(Pipe { retention, windows, ..keyed }, !(prunes && is_table));
            self.results.insert(owner.name.clone(), table.ports[0].vertex);
            table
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
    ) -> Result<Pipe, Diagnostic> {
        self.need_times(owner, &pipe);
        let partitions = pipe.partitions;
        let keyed = self.keyed(owner, "limit", pipe, partitions)?;
        let mut out = self.add_stateful(owner, "limit", keyed, OperatorKind::RateLimit(limit));
        self.hold(&mut out, Some(WatermarkHold::lagging(limit)));
        let is_local = |&vertex: &usize| {
            self.vertices[vertex..].iter().all(|v| matches!(v, Vertex::Operator(_)))
        };
        if let Some(aggregator) = aggregator.filter(is_local) {
            let aggregator = self.draft(aggregator);
            let (watermark, hold) = (aggregator.watermark.clone(), aggregator.hold);
            let draft = self.writer(&out);
            draft.watermark = watermark;
            draft.hold =
                hold.map(|hold| WatermarkHold { lag: hold.lag + limit, ..hold }).or(draft.hold);
        }
        Ok(out)
    }
}

pub(super) fn texts(list: &Option<Strings>) -> Vec<Text<'_>> {
    list.iter().flat_map(Strings::iter).map(text).collect()
}

pub(super) fn named_texts(columns: &Columns) -> Vec<(String, Text<'_>)> {
    columns.get_ref().iter().map(|(name, expression)| (name.clone(), text(expression))).collect()
}
