//! Parses an expression into a [`Term`]: a small tree of bounded depth, in which functions are resolved and
//! columns are still names.
//!
//! `dialect` runs sqlparser, and `lower` converts sqlparser's tree into the types of `term`. For that,
//! `literals` converts literals, intervals and type names. A function call becomes a `parsed_call`, which
//! `calls` resolves, with `aggregates` for the aggregate functions. In this folder, `Expr` is always
//! sqlparser's type.

mod aggregates;
mod calls;
mod dialect;
mod literals;
mod lower;
mod parsed_call;
mod term;

use sqlparser::tokenizer::TokenWithSpan;

use self::lower::Lowering;
use super::{ExprText, GuestSignature};
use crate::diagnostic::Diagnostic;

pub use calls::names;
pub use dialect::tokenize;
pub use term::{AggregateTerm, Term};

/// sqlparser recurses with large frames. To print or drop a chain such as `a + a + …`, it recurses once for
/// each link. This stack fits the longest chain allowed, and only the pages that are used cost memory.
const PARSER_STACK_BYTES: usize = 64 << 20;

/// Parses a text that is exactly one expression.
pub fn parse(text: &ExprText, functions: &[GuestSignature]) -> Result<Term, Diagnostic> {
    let lowering = Lowering::new(functions);
    let term = on_large_stack(|| lowering.term(&dialect::parse(text.text, functions)?));
    term.map_err(|diagnostic| diagnostic.with_span(&text.span))
}

/// Parses the expression at the start of `tokens`. Also returns the token after it, if there is one.
pub fn parse_leading(
    tokens: Vec<TokenWithSpan>,
    functions: &[GuestSignature],
) -> Result<(Term, Option<TokenWithSpan>), Diagnostic> {
    on_large_stack(|| {
        let (expr, next) = dialect::parse_leading(tokens, functions)?;
        Ok((Lowering::new(functions).term(&expr)?, next))
    })
}

/// Runs `read` on a thread of its own, with a stack of [`PARSER_STACK_BYTES`].
fn on_large_stack<T: Send>(
    read: impl FnOnce() -> Result<T, Diagnostic> + Send,
) -> Result<T, Diagnostic> {
    std::thread::scope(|scope| {
        let parser = std::thread::Builder::new().stack_size(PARSER_STACK_BYTES);
        let parser = parser
            .spawn_scoped(scope, read)
            .map_err(|error| Diagnostic::new(format!("the parser cannot start: {error}")))?;
        parser
            .join()
            .unwrap_or_else(|_| Err(Diagnostic::new("the parser failed on this expression")))
    })
}
