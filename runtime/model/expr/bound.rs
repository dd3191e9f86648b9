//! An expression while it is being compiled, with what is known of its values.

use super::accepted::is_accepted_earlier;
use super::eval::Expr;
use super::kinds::{self, Kinds};
use super::shape::UNKNOWN;
use super::{Shape, Value};
use crate::diagnostic::Diagnostic;

/// A compiled expression, and what is known about its values.
pub struct BoundExpr {
    pub expr: Expr,
    pub kinds: Kinds,
    pub shape: Shape,
}

impl BoundExpr {
    pub fn new(expr: Expr, kinds: Kinds) -> Self {
        Self { expr, kinds, shape: UNKNOWN.clone() }
    }

    pub fn constant(&self) -> Option<&Value<'static>> {
        if let Expr::Constant(value) = &self.expr { Some(value) } else { None }
    }

    /// Fails if the expression can never be of the `wanted` kinds. `role` names the expression in the
    /// message.
    pub fn require_kinds(self, role: &str, wanted: Kinds) -> Result<Self, Diagnostic> {
        if self.kinds.intersects(wanted) || is_accepted_earlier() {
            return Ok(self);
        }
        let diagnostic =
            Diagnostic::new(format!("{role} must be {wanted}, but this is {}", self.kinds));
        Err(diagnostic.with_help(match self.expr {
            Expr::Constant(Value::Text(_)) => "a column's name takes no single quotes",
            _ if wanted == kinds::BOOL => "compare it with something",
            _ => "convert it with CAST(… AS type)",
        }))
    }
}
