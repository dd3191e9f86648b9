//! Walks a text's tokens.

use sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use weir_model::diagnostic::{Diagnostic, excerpt};
use weir_model::expr::Signature;
use weir_model::expr::terms::{parse_leading, tokenize};
use weir_model::types::Type;

use crate::sql::Outcome;
use crate::sql::ast::{At, Expression, Span};

const MAX_BYTES: usize = 256 << 10;
const MAX_EXPRESSIONS: usize = 5000;
const MAX_NAME_BYTES: usize = 256;

/// No expression goes on past one of these, unless it is in brackets.
const CLAUSES: [&str; 7] = ["FROM", "WHERE", "HAVING", "EMIT", "JOIN", "UNION", "SELECT"];

pub struct Cursor<'a> {
    text: &'a str,
    tokens: Vec<TokenWithSpan>,
    spans: Vec<Span>,
    at: usize,
    expressions: usize,
    /// What expressions can call, beside the built-ins.
    pub functions: Vec<Signature>,
}

/// Finds where lines and columns are, in order.
fn offsets(text: &str) -> impl FnMut(Location) -> usize {
    let (mut here, mut characters) = (Location::new(1, 1), text.chars());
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
    pub fn new(text: &'a str) -> Outcome<Self> {
        if text.len() > MAX_BYTES {
            return Err(Diagnostic::new(format!(
                "the SQL is over the limit of {} KiB",
                MAX_BYTES >> 10
            )));
        }
        let mut offset = offsets(text);
        let mut tokens = tokenize(text).map_err(|error| {
            let (start, mut message) = (offset(error.location), error.message);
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
        Ok(Self { text, tokens, spans, at: 0, expressions: 0, functions: Vec::new() })
    }

    pub fn peek(&self, ahead: usize) -> &Token {
        self.tokens.get(self.at + ahead).map_or(&Token::EOF, |token| &token.token)
    }

    /// Of the next token.
    pub fn here(&self) -> At<()> {
        let end = self.spans.last().map_or(0, |last| last.end);
        At { it: (), span: self.spans.get(self.at).cloned().unwrap_or(end..end) }
    }

    /// With all that has been taken since `start`.
    pub fn since<T>(&self, start: &At<()>, it: T) -> At<T> {
        let end = self.at.checked_sub(1).map_or(0, |last| self.spans[last].end);
        At { it, span: start.span.start..end.max(start.span.start) }
    }

    /// `words` have spaces between them.
    pub fn sees(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, word)| is_word(self.peek(ahead), word))
    }

    pub fn take(&mut self, words: &str) -> bool {
        let is_there = self.sees(words);
        self.at += usize::from(is_there) * words.split(' ').count();
        is_there
    }

    pub fn take_sign(&mut self, sign: &Token) -> bool {
        let is_there = self.peek(0) == sign;
        self.at += usize::from(is_there);
        is_there
    }

    pub fn expected(&self, what: &str) -> Diagnostic {
        let found = if *self.peek(0) == Token::EOF {
            "the end".into()
        } else {
            excerpt(&self.text[self.here().span])
        };
        self.here().diagnostic(format!("expected {what}, but found {found}"))
    }

    pub fn expect(&mut self, words: &str) -> Outcome<()> {
        if self.take(words) { Ok(()) } else { Err(self.expected(words)) }
    }

    pub fn expect_sign(&mut self, sign: &Token) -> Outcome<()> {
        if self.take_sign(sign) { Ok(()) } else { Err(self.expected(&format!("`{sign}`"))) }
    }

    /// Refuses the first of these that comes next, with its cure.
    pub fn refuse(&mut self, unsupported: &[(&str, &str)]) -> Outcome<()> {
        let start = self.here();
        match unsupported.iter().find(|(words, _)| self.take(words)) {
            Some((words, help)) => Err(self.since(&start, ()).unsupported(words).with_help(*help)),
            None => Ok(()),
        }
    }

    /// Takes the next token, if `read` makes something of it.
    pub fn one<T>(&mut self, what: &str, read: impl FnOnce(&Token) -> Option<T>) -> Outcome<At<T>> {
        let found = self.here().with(read(self.peek(0)).ok_or_else(|| self.expected(what))?);
        self.at += 1;
        Ok(found)
    }

    pub fn name(&mut self) -> Outcome<At<String>> {
        let name = self.one("a name", |token| {
            if let Token::Word(word) = token { Some(word.value.clone()) } else { None }
        })?;
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains(char::is_control) {
            return Err(name.diagnostic(format!(
                "a name has 1 to {MAX_NAME_BYTES} bytes, and no control character"
            )));
        }
        Ok(name)
    }

    pub fn string(&mut self) -> Outcome<At<String>> {
        self.one("text in single quotes", |token| match token {
            Token::SingleQuotedString(text) => Some(text.clone()),
            _ => None,
        })
    }

    pub fn number(&mut self) -> Outcome<At<u64>> {
        self.one("a whole number", |token| {
            if let Token::Number(digits, _) = token { digits.parse().ok() } else { None }
        })
    }

    /// One or more, with commas between them.
    pub fn list<T>(&mut self, mut each: impl FnMut(&mut Self) -> Outcome<T>) -> Outcome<Vec<T>> {
        let mut all = vec![each(self)?];
        while self.take_sign(&Token::Comma) {
            all.push(each(self)?);
        }
        Ok(all)
    }

    pub fn kind(&mut self) -> Outcome<Type> {
        let (kind, used) = Type::read(&self.tokens[self.at..])
            .map_err(|error| Diagnostic::from(error).with_span(&self.here().span))?;
        self.at += used;
        Ok(kind)
    }

    /// How many tokens the next expression has at most.
    fn reach(&self) -> usize {
        let (mut depth, mut before) = (0_usize, &Token::EOF);
        let within = self.tokens[self.at..].iter().take_while(|TokenWithSpan { token, .. }| {
            let before = std::mem::replace(&mut before, token);
            let is_name =
                matches!(before, Token::Period | Token::Arrow) || is_word(before, "DISTINCT");
            match token {
                Token::SemiColon => return false,
                Token::LParen | Token::LBracket | Token::LBrace => depth += 1,
                Token::RParen | Token::RBracket | Token::RBrace if depth > 0 => depth -= 1,
                _ if depth > 0 || is_name => {}
                _ => {
                    return *token != Token::Comma
                        && !CLAUSES.iter().any(|word| is_word(token, word));
                }
            }
            true
        });
        within.count()
    }

    pub fn expression(&mut self) -> Outcome<Expression> {
        let (start, end) = (self.here(), self.at + self.reach());
        self.expressions += 1;
        if end == self.at {
            return Err(self.expected("an expression"));
        } else if self.expressions > MAX_EXPRESSIONS {
            return Err(start
                .diagnostic(format!("there are over the limit of {MAX_EXPRESSIONS} expressions")));
        }
        let tokens = self.tokens[self.at..end].iter().flat_map(as_double).collect();
        let whole = start.span.start..self.spans[end - 1].end;
        let (term, next) = parse_leading(tokens, &self.functions)
            .map_err(|diagnostic| self.place(diagnostic.with_span(&whole)))?;
        self.at = next.map_or(end, |next| {
            self.tokens.partition_point(|token| token.span.start < next.span.start)
        });
        Ok(self.since(&start, term))
    }

    /// Moves a mistake to the line and column that its message ends in, if it ends in any.
    fn place(&self, mut diagnostic: Diagnostic) -> Diagnostic {
        let message = diagnostic.message.replace(" at character ", " at Line: 1, Column: ");
        let place = message.rsplit_once(" at Line: ").and_then(|(cause, place)| {
            let (line, column) = place.split_once(", Column: ")?;
            Some((cause, Location::new(line.parse().ok()?, column.parse().ok()?)))
        });
        if let Some((cause, place)) = place {
            let found =
                self.spans.get(self.tokens.partition_point(|token| token.span.start < place));
            (diagnostic.message, diagnostic.span) =
                (cause.into(), found.cloned().unwrap_or(diagnostic.span));
        }
        diagnostic
    }
}

/// A number with an exponent is a DOUBLE.
fn as_double(token: &TokenWithSpan) -> Vec<TokenWithSpan> {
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
    tokens.into_iter().map(|it| TokenWithSpan::new(it, token.span)).collect()
}
