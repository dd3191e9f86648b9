//! Runs sqlparser with a dialect in which almost any word can name a column. Tokens are rewritten first,
//! where sqlparser would not read them as Weir's syntax requires.

use sqlparser::ast::{Expr, ObjectName};
use sqlparser::dialect::{Dialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, TokenizerError};

use super::calls::find_guest;
use super::term::{MAX_DEPTH, too_deep};
use crate::diagnostic::{Diagnostic, excerpt};
use crate::expr::GuestSignature;
use crate::types::Type;

const MAX_BYTES: usize = 64 << 10;

/// Bounds the depth of sqlparser's tree. Literals and commas are not counted, so that a list can be long.
const MAX_COUNTED_TOKENS: usize = 2000;

const QUOTING_HELP: &str =
    "text goes in 'single quotes', and an unusual column name in \"double quotes\"";

/// Functions with a syntax of their own.
const SPECIAL_FORMS: [Keyword; 7] = [
    Keyword::CAST,
    Keyword::TRY_CAST,
    Keyword::EXTRACT,
    Keyword::POSITION,
    Keyword::SUBSTR,
    Keyword::SUBSTRING,
    Keyword::TRIM,
];

/// Parses a text that is exactly one expression.
pub fn parse(text: &str, functions: &[GuestSignature]) -> Result<Expr, Diagnostic> {
    if text.len() > MAX_BYTES {
        return Err(too_long(format!("{} KiB", MAX_BYTES >> 10)));
    }
    let tokens = tokenize(text).map_err(|error| syntax_error(&error.to_string()))?;
    if tokens.is_empty() {
        return Err(
            Diagnostic::new("the expression is empty").with_help("write one, or leave it out")
        );
    }
    match parse_leading(tokens, functions)? {
        (expr, None) => Ok(expr),
        (_, Some(extra)) => {
            Err(syntax_error(&format!("unexpected {}", excerpt(&extra.to_string()))))
        }
    }
}

/// Parses the expression at the start of `tokens`. Also returns the token after it, if there is one.
pub fn parse_leading(
    tokens: Vec<TokenWithSpan>,
    functions: &[GuestSignature],
) -> Result<(Expr, Option<TokenWithSpan>), Diagnostic> {
    let tokens = rewrite_tokens(tokens, functions)?;
    let mut parser = Parser::new(&WeirDialect)
        .with_recursion_limit(MAX_DEPTH)
        .with_tokens_with_locations(tokens);
    let expr = parser.parse_expr().map_err(|error| match error {
        ParserError::RecursionLimitExceeded => too_deep(),
        ParserError::ParserError(cause) | ParserError::TokenizerError(cause) => {
            syntax_error(&cause)
        }
    })?;
    Ok((expr, Some(parser.peek_token()).filter(|next| next.token != Token::EOF)))
}

/// Splits text into tokens, leaving out white space and comments.
pub fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>, TokenizerError> {
    let mut tokens = Tokenizer::new(&WeirDialect, text).tokenize_with_location()?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    Ok(tokens)
}

fn too_long(limit: String) -> Diagnostic {
    Diagnostic::new(format!("the expression is longer than {limit}"))
        .with_help("compute a part of it in an earlier step, or join a table")
}

/// Rewords one of sqlparser's messages as a diagnostic.
fn syntax_error(cause: &str) -> Diagnostic {
    let cause = cause
        .replacen("Expected:", "expected", 1)
        .replacen("No infix parser for token", "unexpected", 1)
        .replace("found: EOF", "found the end")
        .replace("found:", "found")
        .replace(" at Line: 1, Column:", " at character");
    Diagnostic::new(format!("the expression is not valid SQL: {cause}")).with_help(QUOTING_HELP)
}

fn rewrite_tokens(
    mut tokens: Vec<TokenWithSpan>,
    functions: &[GuestSignature],
) -> Result<Vec<TokenWithSpan>, Diagnostic> {
    let is_counted = |token: &Token| {
        !matches!(token, Token::Number(..) | Token::SingleQuotedString(_) | Token::Comma)
    };
    if tokens.iter().filter(|token| is_counted(&token.token)).count() > MAX_COUNTED_TOKENS {
        return Err(too_long(format!("{MAX_COUNTED_TOKENS} words and signs")));
    }
    arrows_to_periods(&mut tokens);
    assignments_to_commas(&mut tokens);
    merge_type_tokens(&mut tokens)?;
    for at in 0..tokens.len() {
        resolve_keyword(&mut tokens, at, functions)?;
    }
    Ok(tokens)
}

/// Rewrites `a->b` as `a.b`. As an operator, `->` would bind more loosely than `+`.
fn arrows_to_periods(tokens: &mut [TokenWithSpan]) {
    for at in 1..tokens.len() {
        if tokens[at - 1].token == Token::Arrow
            && matches!(tokens[at].token, Token::Word(_) | Token::SingleQuotedString(_))
        {
            tokens[at - 1].token = Token::Period;
        }
    }
}

/// Whether a token is one of `words`, without quotes and in any case.
fn is_word(token: &Token, words: &[&str]) -> bool {
    let Token::Word(found) = token else { return false };
    found.quote_style.is_none() && words.iter().any(|word| found.value.eq_ignore_ascii_case(word))
}

/// Rewrites `:=` as a comma in `STRUCT(a := 1)` and `MAP('a' := 1)`. sqlparser's own parsing of these forms
/// backtracks without bound.
fn assignments_to_commas(tokens: &mut [TokenWithSpan]) {
    // For each bracket that is open, whether it belongs to a STRUCT or a MAP.
    let mut takes_pairs = Vec::new();
    for at in 1..tokens.len() {
        match tokens[at].token {
            Token::LParen | Token::LBracket => {
                takes_pairs.push(is_word(&tokens[at - 1].token, &["STRUCT", "MAP"]))
            }
            Token::RParen | Token::RBracket => {
                takes_pairs.pop();
            }
            Token::Assignment if takes_pairs.last() == Some(&true) => {
                tokens[at].token = Token::Comma
            }
            _ => {}
        }
    }
}

/// Replaces the tokens of each cast type that sqlparser does not know, such as `ARRAY<INT>`, with one word.
/// The word is quoted with `[`, which no user can write, so that `literals::cast_type` can recognize it.
fn merge_type_tokens(tokens: &mut Vec<TokenWithSpan>) -> Result<(), Diagnostic> {
    for at in (1..tokens.len()).rev() {
        let [before, first, next] =
            [at - 1, at, at + 1].map(|at| tokens.get(at).map_or(&Token::EOF, |token| &token.token));
        let is_type = (is_word(first, &["ARRAY", "MAP", "STRUCT"]) && *next == Token::Lt)
            || (is_word(first, &["BYTES", "ANY"]) && *next == Token::RParen);
        if is_type && (is_word(before, &["AS"]) || *before == Token::DoubleColon) {
            let (kind, used) = Type::read(&tokens[at..])?;
            tokens[at].token = Token::make_word(&kind.to_string(), Some('['));
            tokens.drain(at + 1..at + used);
        }
    }
    Ok(())
}

/// Turns the keyword at `at` into a plain name if it is part of a path, or if a guest's function has that
/// name. Refuses the keywords and signs that start unsupported syntax.
fn resolve_keyword(
    tokens: &mut [TokenWithSpan],
    at: usize,
    functions: &[GuestSignature],
) -> Result<(), Diagnostic> {
    let token_at = |offset| {
        at.checked_add_signed(offset).and_then(|at| tokens.get(at)).map(|found| &found.token)
    };
    let word = match &tokens[at].token {
        Token::Word(word) => word,
        Token::RArrow => {
            return Err(
                Diagnostic::unsupported("a lambda").with_help("call a guest's function instead")
            );
        }
        _ => return Ok(()),
    };
    let is_name = [token_at(-1), token_at(1)].contains(&Some(&Token::Period))
        || (SPECIAL_FORMS.contains(&word.keyword) && find_guest(&word.value, functions).is_some());
    match word.keyword {
        _ if is_name => {}
        // sqlparser would take `(WITH` for the start of a subquery.
        Keyword::WITH if token_at(-1) == Some(&Token::LParen) => {}
        Keyword::SELECT => {
            return Err(
                Diagnostic::unsupported("a subquery").with_help("join another step instead")
            );
        }
        // sqlparser would drop the word silently.
        Keyword::FILTER
            if token_at(-1) == Some(&Token::RParen)
                && !matches!(token_at(2), Some(Token::Word(next)) if next.keyword == Keyword::WHERE) =>
        {
            return Err(syntax_error("expected (WHERE …) after FILTER"));
        }
        _ => return Ok(()),
    }
    if let Token::Word(word) = &mut tokens[at].token {
        word.keyword = Keyword::NoKeyword;
    }
    Ok(())
}

#[derive(Debug)]
struct WeirDialect;

impl Dialect for WeirDialect {
    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        self.is_identifier_start(character) || character.is_ascii_digit()
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }

    fn supports_dictionary_syntax(&self) -> bool {
        true
    }

    fn supports_comma_separated_trim(&self) -> bool {
        true
    }

    /// `||` binds more loosely than arithmetic, as in PostgreSQL.
    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        let is_concat = parser.peek_token_ref().token == Token::StringConcat;
        is_concat.then(|| Ok(self.prec_value(Precedence::PlusMinus) - 1))
    }

    /// Where a value is expected, reads a word as a name unless the next token shows it to be syntax.
    /// Returning `None` leaves the word to sqlparser.
    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let [first, next] = parser.peek_tokens_ref();
        let Token::Word(word) = &first.token else { return None };
        let is_call = match (word.keyword, &next.token) {
            (Keyword::NULL | Keyword::TRUE | Keyword::FALSE | Keyword::NOT | Keyword::CASE, _)
            | (Keyword::ARRAY, Token::LBracket)
            | (Keyword::INTERVAL, Token::Number(..))
            | (_, Token::SingleQuotedString(_)) => return None,
            (keyword, Token::LParen) if SPECIAL_FORMS.contains(&keyword) => return None,
            (_, next) => *next == Token::LParen,
        };
        let name = word.to_ident(first.span);
        parser.advance_token();
        Some(if is_call {
            parser.parse_function(ObjectName::from(vec![name]))
        } else {
            Ok(Expr::Identifier(name))
        })
    }
}
