//! Compiles a `Term` into an [`Expr`]: binds its names, checks its types, and evaluates its constant parts.

use std::ops::Range;

use super::accepted::is_accepted_earlier;
use super::bound::BoundExpr;
use super::check::field_type;
use super::eval::{Evaluator, Expr, GuestCall, LabeledExpr};
use super::kinds::{self, Kinds};
use super::op::Op;
use super::pattern::{self, Matching};
use super::shape::UNKNOWN;
use super::syntax::Term;
use super::{ExprText, Shape, Value, declared, json};
use crate::diagnostic::{Diagnostic, excerpt};
use crate::fields::FieldName;
use crate::fields::reader::{FieldTree, ROOT};
use crate::types::{Format, Type};
use crate::value::Arithmetic;

/// Decides what the names in an expression refer to.
pub trait Scope {
    /// Binds a term that has a special meaning in this scope. Returns `None` to have it bound in the usual
    /// way.
    fn lookup(
        &mut self,
        term: &Term,
        is_conditional: bool,
    ) -> Result<Option<BoundExpr>, Diagnostic>;

    fn input(&mut self) -> &mut InputScope;

    /// Compiles a term. A constant that fails to evaluate is a diagnostic, unless the term `is_conditional`,
    /// which means that it is in a branch that may never run.
    fn bind(&mut self, term: &Term, is_conditional: bool) -> Result<BoundExpr, Diagnostic> {
        if let Some(bound) = self.lookup(term, is_conditional)? {
            return Ok(bound);
        }
        match term {
            Term::Literal(value) => {
                Ok(BoundExpr::new(Expr::Constant(value.clone()), Kinds::of_value(value)))
            }
            Term::Field(object, name) => {
                let object = match &**object {
                    Term::Column(side) if self.input().qualifier.as_ref() == Some(side) => {
                        self.input().whole_value()
                    }
                    object => self.bind(object, is_conditional)?,
                };
                self.input().field(object, name)
            }
            Term::Apply(op, args) => {
                let branches = matches!(op, Op::Case | Op::SimpleCase | Op::Coalesce);
                let mut bound = Vec::new();
                for (position, arg) in args.iter().enumerate() {
                    bound.push(self.bind(arg, is_conditional || (branches && position > 0))?);
                }
                self.input().apply(op.clone(), bound, is_conditional)
            }
            Term::RowKey => Ok(BoundExpr::new(Expr::Key, kinds::TEXT)),
            Term::RowTime => Ok(BoundExpr::new(Expr::Timestamp, kinds::NUMBER)),
            Term::RowValue => Ok(self.input().whole_value()),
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

    /// Compiles a top-level expression, which must be of the `wanted` kinds. `role` names it in a diagnostic.
    fn compile(
        &mut self,
        term: &Term,
        text: &ExprText,
        role: &str,
        wanted: Kinds,
    ) -> Result<(LabeledExpr, Shape), Diagnostic> {
        self.input().span = text.span.clone();
        let bound = self.bind(term, false).and_then(|bound| bound.require_kinds(role, wanted));
        let mut bound = bound.map_err(|diagnostic| diagnostic.with_span(&text.span))?;
        if wanted == kinds::TIME_LIKE && bound.instant_type() == Some(&Type::Date) {
            bound = bound.into_time();
        }
        let BoundExpr { expr, shape, .. } = bound;
        Ok((LabeledExpr::new(expr, text.text), shape))
    }
}

/// The scope of an input record. It collects the fields and the guest functions that the expressions use.
pub struct InputScope {
    pub shape: Shape,
    /// A name for the whole record, which may qualify a column.
    pub qualifier: Option<String>,
    pub fields: FieldTree,
    /// The indexes of the guests' scalar functions that are called, in ascending order.
    pub guests: Vec<usize>,
    /// How many calls of those functions the expressions have.
    pub call_sites: usize,
    /// Whether any expression has read the record's value since this flag was last cleared.
    pub reads_value: bool,
    /// The span of the expression that is being compiled.
    pub span: Range<usize>,
}

impl Scope for InputScope {
    fn lookup(&mut self, _: &Term, _: bool) -> Result<Option<BoundExpr>, Diagnostic> {
        Ok(None)
    }

    fn input(&mut self) -> &mut InputScope {
        self
    }
}

impl InputScope {
    pub fn new(shape: &Shape) -> Self {
        Self {
            shape: shape.clone(),
            qualifier: None,
            fields: FieldTree::default(),
            guests: Vec::new(),
            call_sites: 0,
            reads_value: false,
            span: 0..0,
        }
    }

    fn whole_value(&mut self) -> BoundExpr {
        self.reads_value = true;
        let (expr, kinds) = match self.shape.format() {
            Format::Json => (Expr::Field(ROOT), kinds::ANY),
            format => (Expr::RawValue(format), kinds::TEXT),
        };
        BoundExpr { expr, kinds, shape: self.shape.clone() }
    }

    fn column(&mut self, name: &str) -> Result<BoundExpr, Diagnostic> {
        let whole_value = self.whole_value();
        self.field(whole_value, name)
    }

    fn field(&mut self, object: BoundExpr, name: &str) -> Result<BoundExpr, Diagnostic> {
        let locations = object.shape.resolve(name)?;
        let shape = match (&object.shape, &locations[..]) {
            (Shape::Typed(kind), _) => match field_type(Some(kind), name) {
                Err(_) if is_accepted_earlier() => UNKNOWN.clone(),
                kind => Shape::Typed(kind?),
            },
            (_, [only]) => only.shape.unwrap_or(&UNKNOWN).clone(),
            _ => UNKNOWN.clone(),
        };
        let expr = match (&object.expr, &locations[..]) {
            (Expr::Field(parent), _) => {
                let mut fields = Vec::new();
                for location in &locations {
                    let path = location.sides.iter().chain([&name]);
                    fields.push(path.fold(*parent, |parent, name| self.fields.child(parent, name)));
                }
                let is_declared = matches!(object.shape, Shape::Typed(Type::Struct(_)));
                if !is_declared && locations.iter().all(|location| location.shape.is_none()) {
                    self.fields.keep_stats(&fields);
                }
                if let [only] = fields[..] { Expr::Field(only) } else { Expr::EitherSide(fields) }
            }
            (_, [only]) => {
                if !(object.kinds.intersects(kinds::JSON) || is_accepted_earlier()) {
                    let (kinds, name) = (object.kinds, FieldName(name));
                    return Err(Diagnostic::new(format!("{kinds} has no field `{name}`")));
                }
                only.sides.iter().chain([&name]).fold(object.expr, |expr, name| {
                    let name = Expr::Constant(Value::Text(name.to_string().into()));
                    Expr::Apply(Op::Index, vec![expr, name])
                })
            }
            _ => {
                return Err(Diagnostic::new(format!(
                    "`{}` may be on either side",
                    FieldName(name)
                ))
                .with_help("put the side's name before it"));
            }
        };
        Ok(BoundExpr { expr, kinds: shape.kinds(), shape })
    }

    fn apply(
        &mut self,
        mut op: Op,
        args: Vec<BoundExpr>,
        is_conditional: bool,
    ) -> Result<BoundExpr, Diagnostic> {
        let checked = op.check(&Vec::from_iter(args.iter().map(|arg| arg.kinds)));
        let args = declared::convert_times(&op, args);
        let mut kinds = if is_accepted_earlier() {
            checked.unwrap_or(kinds::ANY)
        } else {
            checked.and_then(|kinds| check_constants(&op, &args, is_conditional).map(|()| kinds))?
        };
        let mut shape = declared::result_type(&op, &args).map_or(UNKNOWN.clone(), Shape::Typed);
        if kinds == kinds::ANY {
            kinds = shape.kinds();
        }
        let (exprs, shapes): (Vec<_>, Vec<_>) =
            args.into_iter().map(|arg| (arg.expr, arg.shape)).unzip();
        match (&mut op, &exprs[..]) {
            (Op::Match(matching, compiled), [_, Expr::Constant(Value::Text(text)), rest @ ..]) => {
                let regex = compiled.insert(matching.compile_constant(text)?);
                if let (Matching::Extract | Matching::ExtractAll, [Expr::Constant(group)]) =
                    (matching, rest)
                    && !group.is_null()
                {
                    pattern::group_index(regex, group)?;
                }
            }
            (Op::Object(names), _) => {
                shape = Shape::Object(names.iter().cloned().zip(shapes).collect())
            }
            (Op::Guest(function, name), _) => {
                if let Err(at) = self.guests.binary_search(function) {
                    self.guests.insert(at, *function);
                }
                let (function, name, site) = (*function, name.clone(), self.call_sites);
                self.call_sites += 1;
                let call = GuestCall { function, name, site, args: exprs };
                return Ok(BoundExpr::new(Expr::Guest(call.into()), kinds));
            }
            _ => {}
        }
        let is_constant =
            !matches!(op, Op::Header) && exprs.iter().all(|expr| matches!(expr, Expr::Constant(_)));
        let mut expr = Expr::Apply(op, exprs);
        if is_constant {
            match Evaluator::constant(&expr) {
                Ok(value) => expr = Expr::Constant(value),
                Err(_) if is_conditional => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(BoundExpr { expr, kinds, shape })
    }
}

/// Refuses an operation whose constant arguments would make it fail for every record. An operation whose
/// arguments are all constant is evaluated instead, which finds its failures.
fn check_constants(op: &Op, args: &[BoundExpr], is_conditional: bool) -> Result<(), Diagnostic> {
    let constants = Vec::from_iter(args.iter().map(BoundExpr::constant));
    match (op, &constants[..]) {
        _ if constants.iter().all(Option::is_some) => {}
        (Op::Function(builtin), _) => builtin.check_constants(&constants)?,
        // Inside a CASE, dividing by zero is a way to fail a record on purpose.
        (Op::Arithmetic(Arithmetic::Divide | Arithmetic::Remainder), [_, Some(divisor)])
            if !is_conditional && divisor.to_f64().is_ok_and(|divisor| divisor == 0.0) =>
        {
            return Err(Diagnostic::new("this is a division by zero, whatever the record"));
        }
        (Op::Index, [_, Some(index)]) if Kinds::of_value(index) == kinds::NUMBER => {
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
