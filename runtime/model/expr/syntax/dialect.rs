//! Drives sqlparser, so that almost any word can name a column.

use sqlparser::ast::{Expr, ObjectName};
use sqlparser::dialect::{Dialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, TokenizerError};

use super::{MAX_DEPTH, calls, too_deep};
use crate::diagnostic::{Diagnostic, excerpt};
use crate::expr::Signature;
use crate::types::Type;

const MAX_BYTES: usize = 64 << 10;

/// Bounds the depth of sqlparser's tree. Literals and commas are free, so a list can be long.
const MAX_WORDS_AND_SIGNS: usize = 2000;

const CURE: &str = "text goes in 'single quotes', and an unusual column name in \"double quotes\"";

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

pub fn parse(text: &str, functions: &[Signature]) -> Result<Expr, Diagnostic> {
    if text.len() > MAX_BYTES {
        return Err(too_long(format!("{} KiB", MAX_BYTES >> 10)));
    }
    let tokens = tokenize(text).map_err(|error| invalid(&error.to_string()))?;
    if tokens.is_empty() {
        return Err(
            Diagnostic::new("the expression is empty").with_help("write one, or leave it out")
        );
    }
    match parse_leading(tokens, functions)? {
        (expr, None) => Ok(expr),
        (_, Some(extra)) => Err(invalid(&format!("unexpected {}", excerpt(&extra.to_string())))),
    }
}

/// Reads as many tokens as make an expression, and returns the next too.
pub fn parse_leading(
    tokens: Vec<TokenWithSpan>,
    functions: &[Signature],
) -> Result<(Expr, Option<TokenWithSpan>), Diagnostic> {
    let tokens = prepare(tokens, functions)?;
    let mut parser =
        Parser::new(&Weir).with_recursion_limit(MAX_DEPTH).with_tokens_with_locations(tokens);
    let expr = parser.parse_expr().map_err(|error| match error {
        ParserError::RecursionLimitExceeded => too_deep(),
        ParserError::ParserError(cause) | ParserError::TokenizerError(cause) => invalid(&cause),
    })?;
    Ok((expr, Some(parser.peek_token()).filter(|next| next.token != Token::EOF)))
}

/// Without white space and comments.
pub fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>, TokenizerError> {
    let mut tokens = Tokenizer::new(&Weir, text).tokenize_with_location()?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    Ok(tokens)
}

fn too_long(limit: String) -> Diagnostic {
    Diagnostic::new(format!("the expression is longer than {limit}"))
        .with_help("compute a part of it in an earlier step, or join a table")
}

fn invalid(cause: &str) -> Diagnostic {
    let cause = cause
        .replacen("Expected:", "expected", 1)
        .replacen("No infix parser for token", "unexpected", 1)
        .replace("found: EOF", "found the end")
        .replace("found:", "found")
        .replace(" at Line: 1, Column:", " at character");
    Diagnostic::new(format!("the expression is not valid SQL: {cause}")).with_help(CURE)
}

fn prepare(
    mut tokens: Vec<TokenWithSpan>,
    functions: &[Signature],
) -> Result<Vec<TokenWithSpan>, Diagnostic> {
    let is_free = |token: &Token| {
        matches!(token, Token::Number(..) | Token::SingleQuotedString(_) | Token::Comma)
    };
    if tokens.iter().filter(|token| !is_free(&token.token)).count() > MAX_WORDS_AND_SIGNS {
        return Err(too_long(format!("{MAX_WORDS_AND_SIGNS} words and signs")));
    }
    arrows_to_periods(&mut tokens);
    assignments_to_commas(&mut tokens);
    fold_types(&mut tokens)?;
    for at in 0..tokens.len() {
        settle_keyword(&mut tokens, at, functions)?;
    }
    Ok(tokens)
}

/// As an operator, `->` would bind more loosely than `+`.
fn arrows_to_periods(tokens: &mut [TokenWithSpan]) {
    for at in 1..tokens.len() {
        if tokens[at - 1].token == Token::Arrow
            && matches!(tokens[at].token, Token::Word(_) | Token::SingleQuotedString(_))
        {
            tokens[at - 1].token = Token::Period;
        }
    }
}

fn is_word(token: &Token, words: &[&str]) -> bool {
    matches!(token, Token::Word(it) if it.quote_style.is_none() && words.iter().any(|word| it.value.eq_ignore_ascii_case(word)))
}

/// In `STRUCT(a := 1)` and `MAP('a' := 1)`. sqlparser's own reading of these backtracks without bound.
fn assignments_to_commas(tokens: &mut [TokenWithSpan]) {
    let mut takes_pairs = Vec::new();
    for at in 1..tokens.len() {
        match tokens[at].token {
            Token::LParen | Token::LBracket => {
                takes_pairs.push(is_word(&tokens[at - 1].token, &["STRUCT", "MAP"]))
            }
            Token::RParen | Token::RBracket => drop(takes_pairs.pop()),
            Token::Assignment if takes_pairs.last() == Some(&true) => {
                tokens[at].token = Token::Comma
            }
            _ => {}
        }
    }
}

/// Makes one word of each type in a cast that sqlparser does not know.
fn fold_types(tokens: &mut Vec<TokenWithSpan>) -> Result<(), Diagnostic> {
    for at in (1..tokens.len()).rev() {
        let [before, first, next] =
            [at - 1, at, at + 1].map(|at| tokens.get(at).map_or(&Token::EOF, |it| &it.token));
        let is_type = (is_word(first, &["ARRAY", "MAP", "STRUCT"]) && *next == Token::Lt)
            || (is_word(first, &["BYTES"]) && *next == Token::RParen);
        if is_type && (is_word(before, &["AS"]) || *before == Token::DoubleColon) {
            let (kind, used) = Type::read(&tokens[at..])?;
            tokens[at].token = Token::make_word(&kind.to_string(), Some('['));
            tokens.drain(at + 1..at + used);
        }
    }
    Ok(())
}

/// Makes a plain name of a keyword that is in a path, or that a guest's function has taken.
fn settle_keyword(
    tokens: &mut [TokenWithSpan],
    at: usize,
    functions: &[Signature],
) -> Result<(), Diagnostic> {
    let near = |by| at.checked_add_signed(by).and_then(|at| tokens.get(at)).map(|near| &near.token);
    let word = match &tokens[at].token {
        Token::Word(word) => word,
        Token::RArrow => {
            return Err(
                Diagnostic::unsupported("a lambda").with_help("call a guest's function instead")
            );
        }
        _ => return Ok(()),
    };
    let is_name = [near(-1), near(1)].contains(&Some(&Token::Period))
        || SPECIAL_FORMS.contains(&word.keyword) && calls::guest(&word.value, functions).is_some();
    match word.keyword {
        _ if is_name => {}
        // It would start a subquery.
        Keyword::WITH if near(-1) == Some(&Token::LParen) => {}
        Keyword::SELECT => {
            return Err(
                Diagnostic::unsupported("a subquery").with_help("join another step instead")
            );
        }
        // sqlparser would drop the word silently.
        Keyword::FILTER
            if near(-1) == Some(&Token::RParen)
                && !matches!(near(2), Some(Token::Word(next)) if next.keyword == Keyword::WHERE) =>
        {
            return Err(invalid("expected (WHERE …) after FILTER"));
        }
        _ => return Ok(()),
    }
    if let Token::Word(word) = &mut tokens[at].token {
        word.keyword = Keyword::NoKeyword;
    }
    Ok(())
}

#[derive(Debug)]
struct Weir;

impl Dialect for Weir {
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

    /// Where a value is due, a word is a name unless what follows it says otherwise.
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
