//! A position in the tokens of a SQL text, and the basic steps of the parser.

use sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use weir_model::diagnostic::{Diagnostic, excerpt};
use weir_model::expr::GuestSignature;
use weir_model::expr::terms::{parse_leading, tokenize};
use weir_model::types::Type;

use crate::sql::SqlResult;
use crate::sql::ast::{Expression, Located, Span};

const MAX_BYTES: usize = 256 << 10;
const MAX_EXPRESSIONS: usize = 5000;
const MAX_NAME_BYTES: usize = 256;

/// An expression ends before any of these words, unless the word is inside brackets.
const CLAUSE_KEYWORDS: [&str; 7] = ["FROM", "WHERE", "HAVING", "EMIT", "JOIN", "UNION", "SELECT"];

/// An `accept` method consumes its tokens only if they come next, and says whether they did. An `expect`
/// method fails if they do not.
pub struct Cursor<'a> {
    text: &'a str,
    /// The tokens, in which words without quotes are in upper case.
    tokens: Vec<TokenWithSpan>,
    /// The bytes of `text` that each token covers.
    spans: Vec<Span>,
    /// The index of the next token.
    position: usize,
    expression_count: usize,
    /// The functions that expressions can call, beside the built-ins.
    pub functions: Vec<GuestSignature>,
}

/// Returns a function that converts a line and a column to a byte offset. Its calls must be in ascending
/// order.
fn offset_finder(text: &str) -> impl FnMut(Location) -> usize {
    let mut here = Location::new(1, 1);
    let mut characters = text.chars();
    move |wanted| {
        while here < wanted
            && let Some(character) = characters.next()
        {
            here = if character == '\n' {
                Location::new(here.line + 1, 1)
            } else {
                Location::new(here.line, here.column + 1)
            };
        }
        text.len() - characters.as_str().len()
    }
}

fn is_word(token: &Token, wanted: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value == wanted)
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> SqlResult<Self> {
        if text.len() > MAX_BYTES {
            return Err(Diagnostic::new(format!(
                "the SQL is over the limit of {} KiB",
                MAX_BYTES >> 10
            )));
        }
        let mut offset = offset_finder(text);
        let mut tokens = tokenize(text).map_err(|error| {
            let start = offset(error.location);
            let mut message = error.message;
            message[..1].make_ascii_lowercase();
            Diagnostic::new(message).with_span(&(start..start))
        })?;
        for token in &mut tokens {
            if let Token::Word(word) = &mut token.token
                && word.quote_style.is_none()
            {
                word.value = word.value.to_uppercase();
            }
        }
        let spans =
            tokens.iter().map(|token| offset(token.span.start)..offset(token.span.end)).collect();
        Ok(Self { text, tokens, spans, position: 0, expression_count: 0, functions: Vec::new() })
    }

    pub fn peek(&self, ahead: usize) -> &Token {
        self.tokens.get(self.position + ahead).map_or(&Token::EOF, |token| &token.token)
    }

    /// The location of the next token, or an empty span after the last token.
    pub fn next_location(&self) -> Located<()> {
        let end = self.spans.last().map_or(0, |last| last.end);
        Located::at(self.spans.get(self.position).cloned().unwrap_or(end..end))
    }

    /// Gives a value the span of all the tokens that have been consumed since `start`.
    pub fn span_from<T>(&self, start: &Located<()>, inner: T) -> Located<T> {
        let end = self.position.checked_sub(1).map_or(0, |last| self.spans[last].end);
        Located { inner, span: start.span.start..end.max(start.span.start) }
    }

    /// Whether the next tokens are these keywords, which are separated by spaces.
    pub fn is_next(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, word)| is_word(self.peek(ahead), word))
    }

    pub fn accept(&mut self, words: &str) -> bool {
        let is_next = self.is_next(words);
        if is_next {
            self.position += words.split(' ').count();
        }
        is_next
    }

    pub fn accept_token(&mut self, token: &Token) -> bool {
        let is_next = self.peek(0) == token;
        if is_next {
            self.position += 1;
        }
        is_next
    }

    /// The diagnostic for a next token that is not `what`.
    pub fn expected(&self, what: &str) -> Diagnostic {
        let found = if *self.peek(0) == Token::EOF {
            "the end".into()
        } else {
            excerpt(&self.text[self.next_location().span])
        };
        self.next_location().diagnostic(format!("expected {what}, but found {found}"))
    }

    pub fn expect(&mut self, words: &str) -> SqlResult<()> {
        if self.accept(words) { Ok(()) } else { Err(self.expected(words)) }
    }

    pub fn expect_token(&mut self, token: &Token) -> SqlResult<()> {
        if self.accept_token(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    /// Fails if unsupported syntax comes next. Each entry has the keywords to refuse, and the help to give.
    pub fn refuse(&mut self, unsupported: &[(&str, &str)]) -> SqlResult<()> {
        let start = self.next_location();
        for (words, help) in unsupported {
            if self.accept(words) {
                return Err(self.span_from(&start, ()).unsupported(words).with_help(*help));
            }
        }
        Ok(())
    }

    /// Consumes the next token if `read` converts it. Otherwise fails, saying that `what` was expected.
    pub fn expect_with<T>(
        &mut self,
        what: &str,
        read: impl FnOnce(&Token) -> Option<T>,
    ) -> SqlResult<Located<T>> {
        let found =
            self.next_location().with_value(read(self.peek(0)).ok_or_else(|| self.expected(what))?);
        self.position += 1;
        Ok(found)
    }

    pub fn name(&mut self) -> SqlResult<Located<String>> {
        let name = self.expect_with("a name", |token| {
            if let Token::Word(word) = token { Some(word.value.clone()) } else { None }
        })?;
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains(char::is_control) {
            return Err(name.diagnostic(format!(
                "a name has 1 to {MAX_NAME_BYTES} bytes, and no control character"
            )));
        }
        Ok(name)
    }

    pub fn string(&mut self) -> SqlResult<Located<String>> {
        self.expect_with("text in single quotes", |token| match token {
            Token::SingleQuotedString(text) => Some(text.clone()),
            _ => None,
        })
    }

    pub fn number(&mut self) -> SqlResult<Located<u64>> {
        self.expect_with("a whole number", |token| {
            if let Token::Number(digits, _) = token { digits.parse().ok() } else { None }
        })
    }

    /// Parses one or more items, separated by commas.
    pub fn list<T>(
        &mut self,
        mut each: impl FnMut(&mut Self) -> SqlResult<T>,
    ) -> SqlResult<Vec<T>> {
        let mut all = vec![each(self)?];
        while self.accept_token(&Token::Comma) {
            all.push(each(self)?);
        }
        Ok(all)
    }

    pub fn data_type(&mut self) -> SqlResult<Type> {
        let (kind, used) = Type::read(&self.tokens[self.position..])
            .map_err(|error| Diagnostic::from(error).with_span(&self.next_location().span))?;
        self.position += used;
        Ok(kind)
    }

    /// The most tokens that the next expression can have. Only these are passed to the expression parser.
    fn max_expression_tokens(&self) -> usize {
        let rest = &self.tokens[self.position..];
        let mut depth = 0_usize;
        let mut previous = &Token::EOF;
        for (count, TokenWithSpan { token, .. }) in rest.iter().enumerate() {
            // A keyword starts no clause in `a.from`, `a->from` or `IS DISTINCT FROM`.
            let continues =
                matches!(previous, Token::Period | Token::Arrow) || is_word(previous, "DISTINCT");
            match token {
                Token::SemiColon => return count,
                Token::LParen | Token::LBracket | Token::LBrace => depth += 1,
                Token::RParen | Token::RBracket | Token::RBrace if depth > 0 => depth -= 1,
                _ if depth > 0 || continues => {}
                Token::Comma => return count,
                _ if CLAUSE_KEYWORDS.iter().any(|word| is_word(token, word)) => return count,
                _ => {}
            }
            previous = token;
        }
        rest.len()
    }

    pub fn expression(&mut self) -> SqlResult<Expression> {
        let start = self.next_location();
        let end = self.position + self.max_expression_tokens();
        self.expression_count += 1;
        if end == self.position {
            return Err(self.expected("an expression"));
        }
        if self.expression_count > MAX_EXPRESSIONS {
            return Err(start
                .diagnostic(format!("there are over the limit of {MAX_EXPRESSIONS} expressions")));
        }
        let tokens =
            self.tokens[self.position..end].iter().flat_map(cast_exponent_to_double).collect();
        let whole_span = start.span.start..self.spans[end - 1].end;
        let (term, next) = parse_leading(tokens, &self.functions)
            .map_err(|diagnostic| self.move_to_token(diagnostic.with_span(&whole_span)))?;
        self.position = next.map_or(end, |next| {
            self.tokens.partition_point(|token| token.span.start < next.span.start)
        });
        Ok(self.span_from(&start, term))
    }

    /// If a message of sqlparser's ends in a line and a column, removes them and points the diagnostic there.
    fn move_to_token(&self, mut diagnostic: Diagnostic) -> Diagnostic {
        let message = diagnostic.message.replace(" at character ", " at Line: 1, Column: ");
        let parsed = message.rsplit_once(" at Line: ").and_then(|(cause, location)| {
            let (line, column) = location.split_once(", Column: ")?;
            Some((cause, Location::new(line.parse().ok()?, column.parse().ok()?)))
        });
        if let Some((cause, location)) = parsed {
            diagnostic.message = cause.into();
            let index = self.tokens.partition_point(|token| token.span.start < location);
            if let Some(span) = self.spans.get(index) {
                diagnostic.span = span.clone();
            }
        }
        diagnostic
    }
}

/// In SQL, a number with an exponent is a DOUBLE, so `1e3` becomes `(1e3::DOUBLE)`. Other tokens are
/// unchanged.
fn cast_exponent_to_double(token: &TokenWithSpan) -> Vec<TokenWithSpan> {
    let tokens = match &token.token {
        number @ Token::Number(digits, _) if digits.contains(['e', 'E']) => {
            vec![
                Token::LParen,
                number.clone(),
                Token::DoubleColon,
                Token::make_keyword("DOUBLE"),
                Token::RParen,
            ]
        }
        other => vec![other.clone()],
    };
    tokens.into_iter().map(|part| TokenWithSpan::new(part, token.span)).collect()
}
