//! Binds a term's names, checks its types, and computes what is constant in it.

use std::ops::Range;

use super::eval::{Expr, Expression, Row};
use super::fields::{Fields, ROOT};
use super::kinds::{self, Kinds};
use super::number::Arithmetic;
use super::op::Op;
use super::pattern::{self, Matching};
use super::shape::UNKNOWN;
use super::syntax::Term;
use super::{Shape, Text, Value, json};
use crate::diagnostic::{Diagnostic, excerpt};
use crate::fields::Name;
use crate::types::Format;

/// A node, and what is known of its values.
pub struct Bound {
    pub node: Expr,
    pub kinds: Kinds,
    pub shape: Shape,
}

impl Bound {
    pub fn new(node: Expr, kinds: Kinds) -> Self {
        Self { node, kinds, shape: UNKNOWN.clone() }
    }

    fn constant(&self) -> Option<&Value<'static>> {
        if let Expr::Constant(value) = &self.node { Some(value) } else { None }
    }

    /// Refuses what can never be of the kinds that `role` needs.
    pub fn expect(self, role: &str, wanted: Kinds) -> Result<Self, Diagnostic> {
        if self.kinds.meets(wanted) {
            return Ok(self);
        }
        let diagnostic =
            Diagnostic::new(format!("{role} must be {wanted}, but this is {}", self.kinds));
        Err(diagnostic.with_help(match self.node {
            Expr::Constant(Value::Text(_)) => "a column's name takes no single quotes",
            _ if wanted == kinds::BOOL => "compare it with something",
            _ => "convert it with CAST(… AS type)",
        }))
    }
}

/// Gives names their meaning.
pub trait Scope {
    /// The meaning of a term in this scope, or `None` if that follows from its parts.
    fn lookup(&mut self, term: &Term, is_lazy: bool) -> Result<Option<Bound>, Diagnostic>;

    fn input(&mut self) -> &mut Input;

    /// A constant that fails is a mistake, unless it `is_lazy`: in a branch that may never run.
    fn bind(&mut self, term: &Term, is_lazy: bool) -> Result<Bound, Diagnostic> {
        if let Some(bound) = self.lookup(term, is_lazy)? {
            return Ok(bound);
        }
        match term {
            Term::Literal(value) => Ok(Bound::new(Expr::Constant(value.clone()), value.kinds())),
            Term::Field(object, name) => {
                let object = match &**object {
                    Term::Column(side) if self.input().qualifier.as_ref() == Some(side) => {
                        self.input().whole()
                    }
                    object => self.bind(object, is_lazy)?,
                };
                self.input().field(object, name)
            }
            Term::Apply(op, args) => {
                let branches = matches!(op, Op::Case | Op::Switch | Op::Coalesce);
                let mut bound = Vec::new();
                for (position, arg) in args.iter().enumerate() {
                    bound.push(self.bind(arg, is_lazy || (branches && position > 0))?);
                }
                self.input().apply(op.clone(), bound, is_lazy)
            }
            Term::RowKey => Ok(Bound::new(Expr::Key, kinds::TEXT)),
            Term::RowTime => Ok(Bound::new(Expr::Timestamp, kinds::NUMBER)),
            Term::RowValue => Ok(self.input().whole()),
            Term::Column(name) => self.input().column(name),
            Term::Aggregate(call) => Err(Diagnostic::new(format!(
                "the aggregate {} cannot be used here",
                excerpt(&call.spelling)
            ))
            .with_help(
                "aggregates go in `aggregate`, or the `having` or `select` beside it, and never \
                 inside one another",
            )),
        }
    }

    /// Compiles a whole expression, which `role` needs to be of certain kinds.
    fn compile(
        &mut self,
        term: &Term,
        text: &Text,
        role: &str,
        wanted: Kinds,
    ) -> Result<(Expression, Shape), Diagnostic> {
        self.input().span = text.span.clone();
        let bound = self.bind(term, false).and_then(|bound| bound.expect(role, wanted));
        let Bound { node, shape, .. } =
            bound.map_err(|diagnostic| diagnostic.with_span(&text.span))?;
        Ok((Expression::new(node, text.text), shape))
    }
}

/// The scope of a record, which gathers what the expressions need of it.
pub struct Input {
    pub shape: Shape,
    /// A name for the whole record, which may come before a column.
    pub qualifier: Option<String>,
    pub fields: Fields,
    /// The scalars that are called, in order of index.
    pub guests: Vec<usize>,
    /// Whether anything has read the value since this was last cleared.
    pub reads_value: bool,
    /// Of the expression being compiled.
    pub span: Range<usize>,
}

impl Scope for Input {
    fn lookup(&mut self, _: &Term, _: bool) -> Result<Option<Bound>, Diagnostic> {
        Ok(None)
    }

    fn input(&mut self) -> &mut Input {
        self
    }
}

impl Input {
    pub fn new(shape: &Shape) -> Self {
        let (shape, fields) = (shape.clone(), Fields::default());
        Self { shape, qualifier: None, fields, guests: Vec::new(), reads_value: false, span: 0..0 }
    }

    fn whole(&mut self) -> Bound {
        self.reads_value = true;
        let (node, kinds) = match self.shape.format() {
            Format::Json => (Expr::Field(ROOT), kinds::ANY),
            format => (Expr::Whole(format), kinds::TEXT),
        };
        Bound { node, kinds, shape: self.shape.clone() }
    }

    fn column(&mut self, name: &str) -> Result<Bound, Diagnostic> {
        let whole = self.whole();
        self.field(whole, name)
    }

    fn field(&mut self, object: Bound, name: &str) -> Result<Bound, Diagnostic> {
        let places = object.shape.resolve(name)?;
        let shape = match &places[..] {
            [only] => only.shape.unwrap_or(&UNKNOWN).clone(),
            _ => UNKNOWN.clone(),
        };
        let node = match (&object.node, &places[..]) {
            (Expr::Field(parent), _) => {
                let mut fields = Vec::new();
                for place in &places {
                    let path = place.sides.iter().chain([&name]);
                    fields.push(path.fold(*parent, |parent, name| self.fields.child(parent, name)));
                }
                if places.iter().all(|place| place.shape.is_none()) {
                    self.fields.watch(&fields);
                }
                if let [only] = fields[..] { Expr::Field(only) } else { Expr::Either(fields) }
            }
            (_, [only]) => {
                Op::Index.check(&[object.kinds, kinds::TEXT]).map_err(|_| {
                    Diagnostic::new(format!("{} has no field `{}`", object.kinds, Name(name)))
                })?;
                only.sides.iter().chain([&name]).fold(object.node, |node, name| {
                    let name = Expr::Constant(Value::Text(name.to_string().into()));
                    Expr::Apply(Op::Index, vec![node, name])
                })
            }
            _ => {
                return Err(Diagnostic::new(format!("`{}` may be on either side", Name(name)))
                    .with_help("put the side's name before it"));
            }
        };
        Ok(Bound { node, kinds: kinds::ANY, shape })
    }

    fn apply(&mut self, mut op: Op, args: Vec<Bound>, is_lazy: bool) -> Result<Bound, Diagnostic> {
        let kinds = op.check(&args.iter().map(|arg| arg.kinds).collect::<Vec<_>>())?;
        if super::functions::are_constants_checked() {
            check_constants(&op, &args, is_lazy)?;
        }
        let (nodes, shapes): (Vec<_>, Vec<_>) = args.into_iter().map(|a| (a.node, a.shape)).unzip();
        let mut shape = UNKNOWN.clone();
        match (&mut op, &nodes[..]) {
            (Op::Match(matching, compiled), [_, Expr::Constant(Value::Text(text)), rest @ ..]) => {
                let regex = compiled.insert(matching.compile_constant(text)?);
                if let (Matching::Extract | Matching::ExtractAll, [Expr::Constant(group)]) =
                    (matching, rest)
                    && !group.is_null()
                {
                    pattern::group(regex, group)?;
                }
            }
            (Op::Object(names), _) => {
                shape = Shape::Object(names.iter().cloned().zip(shapes).collect())
            }
            (Op::Guest(index, _), _) => {
                if let Err(at) = self.guests.binary_search(index) {
                    self.guests.insert(at, *index);
                }
            }
            _ => {}
        }
        let is_constant = !matches!(op, Op::Guest(..) | Op::Header)
            && nodes.iter().all(|node| matches!(node, Expr::Constant(_)));
        let mut node = Expr::Apply(op, nodes);
        if is_constant {
            match Row::constant(&node) {
                Ok(value) => node = Expr::Constant(value),
                Err(_) if is_lazy => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Bound { node, kinds, shape })
    }
}

/// Refuses an operation that some constant arguments would fail, whatever the record. An operation
/// whose arguments are all constant is computed instead, which finds its failures.
fn check_constants(op: &Op, args: &[Bound], is_lazy: bool) -> Result<(), Diagnostic> {
    let constants = Vec::from_iter(args.iter().map(Bound::constant));
    match (op, &constants[..]) {
        _ if constants.iter().all(Option::is_some) => {}
        (Op::Function(builtin), _) => builtin.check_constants(&constants)?,
        // Inside a CASE, this is a way to fail a record on purpose.
        (Op::Arithmetic(Arithmetic::Divide | Arithmetic::Remainder), [_, Some(divisor)])
            if !is_lazy && divisor.to_f64().is_ok_and(|it| it == 0.0) =>
        {
            return Err(Diagnostic::new("this is a division by zero, whatever the record"));
        }
        (Op::Index, [_, Some(index)]) if index.kinds() == kinds::NUMBER => {
            json::index(Value::Json("[]".into()), index)?;
        }
        (Op::Compare(_) | Op::IsDistinct | Op::Between | Op::In, _) => {
            for other in &args[1..] {
                for (time, constant) in [(&args[0], other), (other, &args[0])] {
                    if let (kinds::TIME, Some(text @ Value::Text(_))) =
                        (time.kinds, constant.constant())
                    {
                        text.to_time()?;
                    }
                }
            }
        }
        _ => {}
    }
    Ok(())
}
